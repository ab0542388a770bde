import pytest

from byheart.packs import Document, PackStore

# Model-written.
TEXTS = {
    "kettle.md": """# Aurora kettle

## Resetting

Hold the power button for ten seconds to restore the factory settings. The ring then blinks twice.

## Faults

E-4021 means that the thermostat has failed. Return the kettle to the shop.

## Warnings

E-4022 means that the kettle boiled dry. ERR_LID_OPEN appears when the lid is not shut.

## Descaling

Fill it with vinegar and water once a month, and leave it overnight to dissolve the limescale.
""",
    "ferry.md": """# Brennock ferry

## Founding

Marit Oland founded the ferry company in 1958 with one wooden boat.

## The fire

A blaze destroyed the harbour office in 1987, and all the records were lost.

## Tickets

An adult pays twelve crowns. Children and bicycles travel free.
""",
}


@pytest.fixture(scope="session")
def documents():
    return [Document.from_text(file, text) for file, text in TEXTS.items()]


@pytest.fixture
def pack_store(tmp_path):
    return PackStore(tmp_path / "home")


@pytest.fixture(scope="session")
def packs(tmp_path_factory, documents):
    """The packs `kettle` and `ferry`."""
    pack_store = PackStore(tmp_path_factory.mktemp("home"))
    return [pack_store.save(document.file.removesuffix(".md"), [document]) for document in documents]
