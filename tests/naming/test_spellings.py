import pytest

from star_dist.naming.spellings import Spellings


def found(known, name):
    spellings = Spellings({"change", "charge", "plan"})
    spellings.add(known)
    return spellings.find(name)


@pytest.mark.parametrize(
    "name",
    [
        *("LOST  credit card", "lost_credit_card", "LostCreditCard", "Lost credit-cards!"),
        *(
            "credit card (lost)",
            "Lost credit card issues",
            "a lost credit card",
            "Lost credti card",
        ),
    ],
)
def test_spellings_of_one_name_are_joined(name):
    assert found("Lost credit card", name) == "Lost credit card"


@pytest.mark.parametrize(
    "names",
    [
        ("get alarm", "set alarm"),
        ("lock card", "unlock card"),
        ("plan change", "plan charge"),
        ("usd to eur", "eur to usd"),
        ("error 40401", "error 40402"),
        ("C", "C++"),
        ("shopping list", "shopping list update"),
        ("银行卡丢失", "银行卡激活"),
        ("कम", "काम"),
    ],
)
def test_names_that_are_only_alike_stay_apart(names):
    assert found(*names) is None
