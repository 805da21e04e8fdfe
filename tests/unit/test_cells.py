from linkwork.status.table import csv_line


def test_only_what_can_be_a_formula_is_guarded():
    for text in ("+", "-", "-/-", "+/-", "+/+", "--", "-1.5"):
        assert csv_line([text]) == f"{text}\r\n"
    for text in ("=", "@", "+A1", "-1+1", "-/-A1", "+-cmd|x!A0", "-=1"):
        assert csv_line([text]) == f"'{text}\r\n"
