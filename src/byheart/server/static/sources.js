// The sources of an answer, and the passage behind each.

import { get } from "./api.js";
import { attempt, element, showDialog } from "./dom.js";

export function sourceList(sources) {
  const items = sources.map((source) => {
    const onclick = () => attempt(() => showPassage(source));
    return element("li", {}, element("button", { title: source.excerpt, onclick }, place(source)));
  });
  return element("ul.sources", { ariaLabel: "Sources" }, items);
}

const place = (source) => `${source.file}, ${source.place.replace(/(?<=\d)-(?=\d+$)/, "–")}`;

async function showPassage(source) {
  const { pack, passage } = source;
  const found = await get(`passages?${new URLSearchParams({ pack, passage })}`);
  if (place(found) !== place(source)) throw new Error(`The pack ${pack} has changed since this answer. Ask again.`);
  const within = element("p.muted", {}, [`From ${pack}`, found.heading].filter(Boolean).join(" · "));
  showDialog(place(found), within, ...pages(found));
}

/** The passage's text. Where it runs on to another page, it says so at that line. */
function pages({ text, first_page, page_breaks }) {
  const lines = text.split("\n");
  return [0, ...page_breaks].flatMap((start, number) => [
    ...(number ? [element("p.muted", {}, `Page ${first_page + number}`)] : []),
    element("p.passage", {}, lines.slice(start, page_breaks[number]).join("\n")),
  ]);
}
