import shutil

import pytest


@pytest.fixture(scope="session")
def corpus_copies(tmp_path_factory):
    return tmp_path_factory.mktemp("corpus")


@pytest.fixture
def real_file(shared, corpus_copies, name):
    """A file of the corpus for a test that only reads it, so that it is converted once for all such tests."""
    if not (path := corpus_copies / name).exists():
        shutil.copyfile(shared / "corpus" / name, path)
    return path
