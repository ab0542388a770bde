"""What the letters of the Symbol and Wingdings fonts stand for."""

_SYMBOL = str.maketrans(
    "ABCDEFGHIKLMNOPQRSTUWXYZabcdefghijklmnopqrstuwxyz-£¥¬®°±³´·¸¹»Öå",
    "ΑΒΧΔΕΦΓΗΙΚΛΜΝΟΠΘΡΣΤΥΩΞΨΖαβχδεφγηιϕκλμνοπθρστυωξψζ−≤∞←→°±≥×•÷≠≈√∑",
)
_FONTS = {
    "symbol": _SYMBOL,
    "wingdings": str.maketrans("¨opqrxýþûü§Øàl", "☐☐☐☐☐☒☒☑✗✓••→•"),
    "wingdings2": str.maketrans("£*QRSTOP", "☐☐☒☑☒☒✗✓"),
}
_PRIVATE = {0xF000 + code: code for code in range(0x20, 0x100)}  # where Windows keeps a symbol font's letters


def symbol_text(font: str, text: str) -> str:
    """`text` in ordinary Unicode. In the Symbol font, "5 mg" with the m of that font is 5 μg."""
    table = _FONTS.get(font.lower().replace(" ", ""))
    return text.translate(_PRIVATE).translate(table) if table else text
