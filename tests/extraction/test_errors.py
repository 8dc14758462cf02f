import pytest

from eros_extraction.errors import ErosError, as_eros_error


def test_a_named_exception_becomes_an_eros_error_that_quotes_its_first_line():
    cause = OSError("No space left.\nMore lines.")
    with pytest.raises(ErosError) as raised, as_eros_error("a.txt: cannot write it", "Free some space.", OSError):
        raise cause
    assert str(raised.value) == "a.txt: cannot write it (No space left). Free some space."
    assert raised.value.__cause__ is cause


@pytest.mark.parametrize("error", [ErosError("Already clear."), KeyError("not named")])
def test_an_eros_error_and_an_unnamed_exception_pass_unchanged(error):
    with pytest.raises(type(error)) as raised, as_eros_error("problem", "Advice.", ValueError):
        raise error
    assert raised.value is error
