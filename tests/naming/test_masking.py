"""What masking hides in a text that is handed on, and what it must leave."""

import random
import string

import pytest

from star_dist.naming.keywords import Sample, keywords_of
from star_dist.naming.masking import masked
from star_dist.naming.people import may_be_people
from tests.helpers import demo_rows


def random_key(length, seed=0, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(seed).choices(alphabet, k=length))


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("Calls with {} return 401", "sk_test_" + random_key(24)),
        ("I pasted {} by mistake", "AKIA" + random_key(16, alphabet=string.ascii_uppercase)),
        ("It was {}, I think", f"{random_key(13)}/{random_key(7, 1)}/{random_key(18, 2)}"),
        ("Authorization: Bearer {}", f"eyJ{random_key(17)}.eyJ{random_key(30)}.{random_key(43)}"),
        ("Use {} to check", random_key(32, alphabet="0123456789abcdef")),
        ("-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----", "abcd"),
        ("My password is {} and it is refused", "sunflower"),
        ("My password is {} but it is refused", "Tulip#4821"),
        ("I changed the password to {}.", "marmalade"),
        ("password: {} does not work", "correcthorse"),
        ('The password "{}" is refused', "blue cheese moon"),
        ('{{"client_secret": "{}"}}', "opensesame"),
        ("DB_PASSWORD={}", "letmein"),
        ("I tried {} and cannot log in", "hunter22"),
        ("I typed {} twice", "Qu1nce!tree"),
        ("Mein Passwort lautet {}, es geht nicht", "Sonnenblume"),
        ("The CVV is {}.", "737"),
        ("cvc{}", "737"),
        ("The three digits on the back are {}", "737"),
        ("My PIN {} is blocked", "4821"),
        ("It expires {}.", "09/27"),
        ("The card ending in {} was declined", "4242"),
        ("Card {} was declined", "4000, 0566, 5566, 5556"),
        ("Charge $20 to {} please", "4000 0566 5566 5556"),
        ("4000 0566 5566 5556 {}", "09/27 737"),
        ("I was born on {}.", "14 March 1985"),
        ("DOB: {}", "03/14/1985"),
        ("My date of birth is {}", "1985-03-14"),
        ("Hi {},\nthe parcel is late.", "Marta"),
        ("hi {}, the parcel is late", "marta"),
        ("Dear Mr. {}, your parcel is late.", "Okonkwo-Hale"),
        ("Sehr geehrte Frau {}, das Paket fehlt.", "Brandt"),
        ("Hello, my name is {} and the parcel is late.", "Ines Castell"),
        ("This is {} from accounts.", "Ines Castell"),
        ("The parcel is late. Thanks, {}", "Oskar"),
        ("The parcel is late. - {}", "Oskar"),
        ("The parcel is late.\n\n{}\nHead of Sales", "Ines Castell"),
        ("The parcel is late.\nKind regards,\n{}", "Ines van Dijk\nFernhill House\nUpper Tadley"),
        ("The parcel is late. Best regards, {}", "Ines Castell, 12 Alder Row, Leeds LS1 4AB"),
        ("FYI\nOn 3 May 2025, {} wrote:\n> The parcel is late.", "Ines Castell"),
        ("From: {} <i@shop.example>\nSent: 09:12\nThe parcel is late.", "Ines Castell"),
        ("<p>The parcel is late.</p><p>Regards,<br>{}</p>", "Ines Castell"),
        ("The parcel is late\n\n{}\n+44 20 7946 0958", "Ines Castell"),
        ("The parcel is late.\nToodles,\n{}", "Ines"),
        ("On 3 May 2025, {} <i@shop.example>\nwrote:\n> The parcel is late.", "Ines Castell"),
        ("The password for my account is {} which is refused", "Sunshine"),
        ("Send it to {} instead", "480 North Maple Avenue, Apt 7B, Springfield, IL 62704"),
        ("Bitte an {} senden", "Lindenstraße 14, 80331 München"),
        ("Livrez au {} svp", "27 rue des Lilas"),
        ("my password is {} please help", "dragonfly"),
        ("La contraseña es {} y no funciona", "girasol"),
        ("I use the password {} and it fails", "marmalade"),
        ("Password:\n{}\nplease fix", "opensesame"),
        ("SECRET_KEY  = '{}'", "opensesame"),
        ("<password>{}</password>", "opensesame"),
        ("curl -u admin:{} fails", "opensesame"),
        ("My seed phrase is {}", "apple river tiger lamp moon glass"),
        ("It refuses {}", "ABCDE-FGHIJ-KLMNO-PQRST-UVWXY"),
        ("Expiry date: {}", "December 2027"),
        ("CVV\n{}", "737"),
        ("{},\nthe parcel is late.", "Marta"),
        ("Hi there, {} here. The parcel is late.", "Ines Castell"),
        ("The parcel is late. Sincerely, {}. Sent from a phone", "Ines Castell"),
        ("The parcel is late\n\n{}\nBuyer\nT: 0113 496 0000", "INES CASTELL"),
        ("The parcel is late.\nWith gratitude,\n{}", "Ines Castell\nRose Cottage\nUpper Tadley"),
    ],
)
def test_no_word_of_a_secret_is_left(form, secret):
    shown = masked(form.format(secret))
    assert not [word for word in secret.replace(",", " ").split() if word in shown], shown
    assert ("parcel is late" in shown) == ("parcel is late" in form)


@pytest.mark.parametrize(
    "text",
    [
        "I was charged 10,000.00, then $1,250,000.50, €12.500,00, 250000 EUR and USD 1500000.",
        "The balance is 125000.00, I paid 250000 and not 1 250 000,00",
        "Plans 10/20/50/100 GB for 2023-2024, under 15 USC 1681 and 15 U.S.C. 1692",
        "My password is not working, and the new password is wrong.",
        "My password is too short. Forgot password: how to reset it with my password manager?",
        "I cannot log in, error AADSTS50011. It cost 125000, or Rp 1.500.000",
        "",
        " \n",
        "The password reset link expired after 30 minutes on iOS17.",
        "Hello, Outlook crashes with a NullPointerException or ERR_CERT_EXPIRED.",
        "Hi team, thanks for the help. I am very unhappy, this is urgent",
    ],
)
def test_amounts_and_ordinary_words_stay(text):
    assert masked(text) == text


def test_the_demo_has_next_to_nothing_to_mask():
    assert sum(masked(row["text"]) != row["text"] for row in demo_rows()) <= 3


def test_the_stem_of_some_passwords_is_no_keyword():
    texts = [[f"I cannot log in with Tulip#{n}x" for n in range(9)], ["The parcel is late"] * 9]
    assert keywords_of(Sample.of(texts), [None, None])[0] == ["log"]


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("customer", ["Ines Castell"], True),
        ("handled_by", ["oskar"], True),
        ("who", ["Marta"], True),
        ("who", ["m.brandt"], True),
        ("Customer Segment", ["Small Business"], False),
        ("country", ["United States"], False),
        ("via", ["phone", "chat"], False),
    ],
)
def test_columns_that_may_point_at_people(column, values, expected):
    assert may_be_people(column, values) == expected
