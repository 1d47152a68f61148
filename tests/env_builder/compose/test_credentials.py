import pytest

from nyx_orch.env_builder.compose import credentials

# Put together here, so that no scanner takes this file for a leak.
STRIPE = "sk_" + "live_" + "0" * 24
KEY = "-----BEGIN RSA " + "PRIVATE KEY-----\nAAAA\n-----END RSA PRIVATE KEY-----"
SHAPES = {
    "Stripe": STRIPE,
    "GitHub": "ghp" + "_" + "a" * 36,
    "GitLab": "glpat" + "-" + "a" * 20,
    "Slack token": "xoxb" + "-0000000000-aaaaaaaa",
    "Slack webhook": "hooks.slack" + ".com/services/T00000000/B00000000/aaaaaaaa",
    "access key": "AKIA" + "A" * 16,
    "ARN": "arn:aws:iam::" + "123456789012:role/admin",
    "private key": KEY,
}


def scan(text, *allowed):
    return list(credentials.scan("shop", [("PLACE", text)], allowed))


@pytest.mark.parametrize(("kind", "value"), SHAPES.items(), ids=SHAPES)
def test_the_place_and_kind_are_named_but_not_the_value(kind, value):
    [objection] = scan(f"https://user:{value} @host")
    assert kind in objection.message and "PLACE" in objection.message
    assert value not in str(objection)
    assert credentials.masked(f"a {value} b") == "a [redacted] b"


@pytest.mark.parametrize("value", ["sk_test_" + "0" * 24, "AKIA", "yarn:aws", "-----BEGIN CERTIFICATE-----"])
def test_test_values_pass(value):
    assert scan(value) == []


@pytest.mark.parametrize(
    ("allowed", "passes"),
    [
        ("sk_live_", False),
        ("0+", False),
        ("sk_live_0{23}", False),
        ("^sk_live_0+$", True),
        ("key=sk_.*", True),
    ],
)
def test_an_allow_list_entry_must_cover_the_whole_match(allowed, passes):
    assert (scan(f"key={STRIPE}", allowed) == []) == passes


def test_allowing_one_key_does_not_allow_its_neighbour():
    assert scan(f"{STRIPE} {STRIPE.replace('0', '1')}", STRIPE)


def test_allowing_the_first_line_of_a_private_key_does_not_allow_every_key():
    assert scan(KEY, KEY.splitlines()[0])


def test_a_broken_pattern_is_an_objection():
    [objection] = credentials.faulty_patterns(["fine", "("])
    assert "allow_credentials" in objection.message
