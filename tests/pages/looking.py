"""What a reader would notice in a page."""

HOSTILE = "</script><img src=x onerror=alert(1)> $\\x{$ 気温"
MOST_BYTES = 2_000_000

_FLAWS = """() => {
  const flaws = [], width = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > width) flaws.push("the page scrolls sideways");
  for (const svg of document.querySelectorAll("svg")) {
    const frame = svg.getBoundingClientRect();
    if (!frame.width) continue;
    const seen = [];
    for (const text of svg.querySelectorAll("text")) {
      const box = text.getBoundingClientRect(), name = `${svg.ariaLabel}: ${text.textContent}`;
      const size = parseFloat(getComputedStyle(text).fontSize) * svg.getScreenCTM().a;
      if (size < 8.5) flaws.push(`${name} is too small`);
      const slack = size / 3;  // a line's box is taller than its letters
      const out = Math.max(frame.left - box.left, box.right - frame.right,
                           frame.top - box.top, box.bottom - frame.bottom);
      if (out > slack) flaws.push(`${name} sticks out`);
      for (const [other, words] of seen) {
        const across = Math.min(box.right, other.right) - Math.max(box.left, other.left);
        const down = Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top);
        if (Math.min(across, down) > slack) flaws.push(`${name} overlaps ${words}`);
      }
      seen.push([box, text.textContent]);
    }
  }
  return flaws;
}"""


def flaws(page):
    """Labels that overlap, stick out or are too small, on a desktop and on a phone."""
    found = []
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 900})
        found += [f"at {width}, {flaw}" for flaw in page.evaluate(_FLAWS)]
    return found


def number(text):
    return float(text.replace("\N{MINUS SIGN}", "-").replace(",", "").removesuffix("%"))


def rows(table):
    return table.evaluate(
        "table => [...table.tBodies[0].rows].map(row => [...row.cells].map(c => c.textContent))"
    )
