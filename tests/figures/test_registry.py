import pytest

from cellmech.figures.registry import find_views


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes a package of figures with one family, whose modules are given as keywords, and returns its name."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(**modules):
        family = tmp_path / tmp_path.name / "family"
        family.mkdir(parents=True)
        (family.parent / "__init__.py").touch()
        (family / "__init__.py").touch()
        for name, code in modules.items():
            (family / f"{name}.py").write_text(code)
        return tmp_path.name

    return write


def test_a_new_file_is_found_without_being_listed(package):
    name = package(one="VIEWS = {'a': 1, 'b': 2}", other="VIEWS = {'c': 3}", shared="COLOUR = 'red'")
    assert find_views(name) == {"a": 1, "b": 2, "c": 3}


def test_two_views_of_one_kind_are_refused(package):
    with pytest.raises(ValueError, match=r"family\.one and .*family\.other give a view of 'a'"):
        find_views(package(one="VIEWS = {'a': 1}", other="VIEWS = {'a': 2}"))
