// Making a pack from the user's files, or adding them to one.

import { events } from "./api.js";
import { attempt, byId, element, progressBar } from "./dom.js";
import { onDrop } from "./dropping.js";
import { count, number } from "./format.js";
import { chosenModel } from "./models.js";
import { hasPack, loadPacks, showPanel } from "./packs.js";

const STAGES = { opening: ["Opening", "file"], indexing: ["Indexing", "passage"], reading: ["Reading", "token"] };
const NAMES_SHOWN = 5;

let files = [];
let running = null; // the AbortController of the upload under way

export function setUpUpload() {
  onDrop((dropped) => attempt(async () => add(await dropped), "packs-error"));
  byId("choose").onclick = () => byId("files").click();
  byId("files").onchange = ({ target }) => {
    attempt(() => add([...target.files]), "packs-error");
    target.value = ""; // so that the same file can be chosen again
  };
  byId("pack-name").oninput = labelButton;
  byId("cancel-upload").onclick = () => (running ? running.abort() : clear());
  byId("upload").onsubmit = (event) => {
    event.preventDefault();
    if (!running) attempt(upload, "packs-error");
  };
}

function add(more) {
  showPanel(true);
  if (running) throw new Error("A pack is being made. Wait for it or cancel it, and add these files then.");
  if (!more.length) throw new Error("There are no files in that. Choose some to read.");
  const added = new Set(more.map((file) => file.name));
  files = [...files.filter((file) => !added.has(file.name)), ...more];
  const names = files.slice(0, NAMES_SHOWN).map((file) => file.name);
  const others = files.length > NAMES_SHOWN ? ", …" : "";
  byId("chosen").textContent = `${count(files.length, "file")}: ${names.join(", ")}${others}`;
  byId("packs-status").textContent = "";
  byId("upload").hidden = false;
  byId("pack-name").value ||= names[0].replace(/\/.*|\.[^./]*$/, "");
  byId("pack-name").focus();
  byId("pack-name").select();
  labelButton();
}

function labelButton() {
  byId("make-pack").textContent = hasPack(byId("pack-name").value.trim()) ? "Add to pack" : "Make pack";
}

function clear() {
  if (byId("upload").contains(document.activeElement)) byId("choose").focus();
  files = [];
  byId("upload").reset();
  byId("upload").hidden = true;
  byId("packs-error").textContent = "";
}

function setRunning(controller) {
  running = controller;
  if (running) byId("cancel-upload").focus();
  byId("make-pack").disabled = byId("pack-name").disabled = Boolean(running);
  byId("upload-progress").hidden = !running;
  byId("upload-progress").replaceChildren(progressBar("Sending the files"));
}

/** After a failure the files and the name stay, to be tried again. */
async function upload() {
  const body = new FormData();
  body.append("name", byId("pack-name").value.trim());
  body.append("model", await chosenModel());
  body.append("stream", "true");
  for (const file of files) body.append("files", file);
  let made;
  setRunning(new AbortController());
  try {
    for await (const event of events("packs", { body, signal: running.signal }, (event) => "pack" in event)) {
      if (event.pack) made = event.pack;
      else showProgress(event);
    }
    clear();
    showMade(made);
  } finally {
    setRunning(null);
    await loadPacks(made?.name); // a new pack's text is saved even if its reading is cut short
    labelButton();
  }
}

function showProgress({ stage, done, total }) {
  const [verb, noun] = STAGES[stage];
  const label = `${verb}: ${number(done)} of ${count(total, noun)}`;
  byId("upload-progress").replaceChildren(progressBar(label, done, total));
}

function showMade({ name, whole, tokens, passages, skipped, replaced, warnings, added, changed }) {
  const outcome = whole
    ? `${name} is ready: all ${count(tokens, "token")} are read.`
    : `${name} is ready. It is larger than the window, so each question gets the best of its ` +
      `${count(passages, "passage")}.`;
  const reasons = skipped.map(({ file, reason }) => element("li", {}, `Skipped ${file}: ${reason}`));
  const parsed = new Set([...added, ...changed]);
  const unread = warnings.filter(({ file }) => parsed.has(file));
  reasons.push(...unread.map(({ file, message }) => element("li", {}, `In ${file}: ${message}`)));
  const replacements = replaced.map((file) => element("li", {}, `Replaced the earlier ${file}.`));
  byId("packs-status").replaceChildren(element("p", {}, outcome), element("ul", {}, [...replacements, ...reasons]));
}
