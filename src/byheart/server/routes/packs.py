"""Listing, uploading and deleting packs and their files, and opening their text and passages."""

import asyncio
import dataclasses
import functools
import threading
from collections.abc import AsyncIterator, Sequence
from pathlib import PureWindowsPath
from typing import Annotated

from fastapi import APIRouter, Query
from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request as Http
from starlette.responses import Response

from byheart.app.packs.change import AUTO, PackChange, Report
from byheart.app.packs.files import forget_files, pack_documents
from byheart.app.packs.manager import describe_pack, make_pack, open_packs, remove_pack
from byheart.errors import NotFoundError, QuotaError, StoreError
from byheart.files import file_stem
from byheart.packs import Document, PackFile, Skipped, Update, read_bytes
from byheart.packs.builder import Check
from byheart.packs.documents import UnreadableError, check_pack_size
from byheart.server.bodies import Json
from byheart.server.errors import APIError, wrong
from byheart.server.names import public_name, split_pack
from byheart.server.service import Caller
from byheart.server.spelling import nearest
from byheart.server.streaming import BEAT_SECONDS, Mailbox, data_frame, json_response, keep, stream_response, when_gone

MOST_FILES = 1000
FIELDS = ("name", "files", "description", "model", "replace", "whole", "stream")
router = APIRouter()


@router.get("/v1/packs")
def list_packs(http: Http) -> Response:
    caller, found = Caller.of(http), []
    for name in caller.pack_names():
        try:
            found.append(_describe(caller, _open(caller, name)))
        except (NotFoundError, StoreError):  # removed since, or damaged: the others still serve
            continue
    return json_response({"object": "list", "data": found})


@router.get("/v1/packs/{name:path}")
def show_pack(http: Http, name: str) -> Response:
    caller = Caller.of(http)
    return json_response(_describe(caller, _open(caller, name)))


@router.delete("/v1/packs/{name:path}")
def delete_pack(http: Http, name: str) -> Response:
    caller = Caller.of(http)
    _refuse_shared(caller, name)
    remove_pack(caller.service.store, caller.pack_store, name)
    return json_response({"name": name, "deleted": True})


# A pack's name may have slashes, so these take it as a parameter. Their files are names, and never paths.
@router.get("/v1/documents")
def documents(http: Http, pack: str, file: Annotated[list[str] | None, Query()] = None) -> Response:
    found = pack_documents(_open(Caller.of(http), pack), file or [], by_path=False)
    return json_response({"object": "list", "data": found})


@router.delete("/v1/documents")
def forget_documents(http: Http, pack: str, file: Annotated[list[str], Query()]) -> Response:
    caller = Caller.of(http)
    _refuse_shared(caller, pack)
    dropped = forget_files(caller.service.store, caller.pack_store, pack, file, by_path=False)
    return json_response({"name": pack, "dropped": dropped})


@router.get("/v1/passages")
def passage(http: Http, pack: str, passage: int) -> Response:
    found = _open(Caller.of(http), pack)
    if not 0 <= passage < found.passage_count:
        raise NotFoundError(f"The pack {pack!r} has no passage {passage}. It may have changed: ask again.")
    return json_response(dataclasses.asdict(found.passage(passage)))


@router.post("/v1/packs")
async def create_pack(http: Http) -> Response:
    caller = Caller.of(http)
    caller.indexers.check()
    form = await http.form(max_files=MOST_FILES)
    updates, gone = Mailbox[Json | Exception](), threading.Event()
    keys = len(http.app.state.access.keys)
    limit = caller.service.settings.quota // keys if keys else None
    check = functools.partial(caller.check, gone)

    def report(stage: str, done: int, total: int) -> None:
        check()
        updates.put({"stage": stage, "done": done, "total": total})

    async def work() -> None:
        try:
            updates.put({"pack": await caller.indexers.run(lambda: _make(caller, form, limit, report, check))})
        except QuotaError as error:
            updates.put(APIError(413, str(error), code="quota_exceeded"))
        except Exception as error:
            updates.put(error)
        finally:
            await form.close()

    when_gone(http, gone.set)
    keep(asyncio.create_task(work()))
    # The first report follows the checks of the form, so a fault there still gets its own status.
    while not isinstance(update := await updates.get(), Exception):
        assert update
        if "pack" in update:
            return json_response(update["pack"])
        if form.get("stream") == "true":
            return stream_response(_frames(update, updates, caller.namespace))
    raise update


async def _frames(update: Json, updates: Mailbox[Json | Exception], namespace: str) -> AsyncIterator[str]:
    while "stage" in update:
        yield data_frame(update)
        news = await updates.get(asyncio.get_running_loop().time() + BEAT_SECONDS)
        update = APIError.of(news, namespace).openai() if isinstance(news, Exception) else news or update
    yield data_frame(update)


def _make(caller: Caller, form: FormData, limit: int | None, report: Report, check: Check) -> Json:
    for field in form:
        if field not in FIELDS and (meant := nearest(field, FIELDS, 1)):
            raise wrong(field, f"there is no such field. Did you mean `{meant}`?")
    name, given = _text(form, "name"), form.getlist("files")
    files = [file for file in given if isinstance(file, UploadFile)]
    if not name:
        raise wrong("name", "Field required. Send a multipart form with a name and files.")
    if not files or len(files) < len(given):
        raise wrong("files", "send each file's content as a part of a multipart form. A path cannot be read.")
    file_stem(name)  # a name that cannot be kept is refused before any work
    _refuse_shared(caller, name)
    choice, model = caller.service.names.choose(split_pack(_text(form, "model"))[0])
    setup = caller.service.resolver.resolve(choice, model=model)
    adapter, description = caller.service.resolver.adapter(setup), _text(form, "description")
    replace, whole = _flag(form, "replace"), _flag(form, "whole")
    uploads, skipped = _documents(files, report, check)
    update = Update(named=uploads, skipped=skipped, description=description, replace=replace)
    change = PackChange.of(
        caller.service.store, caller.pack_store, name, update, limit=limit, report=report, check=check
    )
    with caller.service.lease(setup.settings) as runner:
        return dataclasses.asdict(make_pack(runner, change, adapter, whole=whole))


def _flag(form: FormData, field: str) -> bool:
    if (text := _text(form, field)) not in ("", "true", "false"):
        raise wrong(field, "Input should be true or false.")
    return text == "true"


def _open(caller: Caller, name: str) -> PackFile:
    if name == AUTO:
        raise wrong("pack", "give the name of one pack.")
    [pack], _ = open_packs(caller.pack_stores, [name])
    return pack


def _describe(caller: Caller, pack: PackFile) -> Json:
    about = describe_pack(caller.service.store, pack)
    readings = [each | {"model": public_name(each["model"])} for each in about["models"]]
    return about | {"models": readings, "shared": pack.namespace != caller.namespace}


def _refuse_shared(caller: Caller, name: str) -> None:
    if name not in caller.pack_store and name in caller.service.pack_store:
        raise APIError(403, f"The pack {name!r} is shared, and only the operator can change it. Use another name.")


def _text(form: FormData, field: str) -> str:
    if not isinstance(value := form.get(field, ""), str):
        raise wrong(field, "Input should be text, not a file.")
    return value


def _documents(files: Sequence[UploadFile], report: Report, check: Check) -> tuple[list[Document], list[Skipped]]:
    documents: list[Document] = []
    skipped, characters = [], 0
    for done, file in enumerate(files):
        report("opening", done, len(files))
        path = PureWindowsPath(file.filename or "")  # only ever a label, which may have either kind of slash
        label = "/".join(part for part in path.parts if part not in ("..", path.anchor)) or "file"
        try:
            document = read_bytes(label, file.file.read(), check)
        except UnreadableError as error:
            skipped.append(Skipped(error.file, error.reason))
            continue
        documents.append(document)
        characters += len(document.text)
        check_pack_size(len(documents), characters)
    if not documents:
        raise UnreadableError(skipped[0].file, skipped[0].reason)
    return documents, skipped
