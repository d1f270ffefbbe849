// What is wrong with the page as it is now laid out. Each check returns a list of complaints.
() => {
  const shown = (selector) => [...document.querySelectorAll(selector)].filter((each) => each.checkVisibility());
  const named = (each) => each.outerHTML.slice(0, 100);
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => v / 255).map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const own = (each) => getComputedStyle(each).backgroundColor;
  const behind = (each) => (own(each) === "rgba(0, 0, 0, 0)" ? behind(each.parentElement) : own(each));
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;

  window.checks = {
    overflow: () => shown("html, .scroll, .card, nav, dialog, #dialog-body").filter((each) => each.scrollWidth > each.clientWidth + 1).map(named),
    // As WCAG defines it.
    contrast: () => shown("body :not(.chart *)").filter((each) => {
      if (!each.firstChild?.nodeValue?.trim()) return false;
      const ratio = luminance(getComputedStyle(each).color) / luminance(behind(each));
      return Math.max(ratio, 1 / ratio) < 4.5;
    }).map(named),
    // The fleet's tiles are left out, as the list beneath them has the same links.
    controls: () => shown(`${document.querySelector("dialog[open]") ? "dialog" : "body"} :is(a, button, input, select, summary):not(:disabled, .chart *, .fleet *)`).filter((each) => {
      each.focus();
      const { outlineStyle, outlineWidth } = getComputedStyle(each);
      const [box] = each.getClientRects();
      const onTop = document.elementFromPoint(box.left + box.width / 2, box.top + box.height / 2);
      const hasName = each.textContent.trim() || each.ariaLabel || each.title || each.labels?.length;
      const hasRing = outlineStyle !== "none" && parseFloat(outlineWidth) >= 2;
      return !(each.tabIndex >= 0 && document.activeElement === each && hasRing && hasName && each.contains(onTop));
    }).map(named),
    labels: () => shown(".chart").flatMap((chart) => {
      const labels = [...chart.querySelectorAll(".main-svg text")].filter((each) => each.textContent.trim());
      const boxes = labels.map((each) => each.getBoundingClientRect());
      return labels.filter((_, i) => boxes.some((other, j) => j !== i && overlap(boxes[i], other))).map((each) => `${chart.id}: ${each.textContent}`);
    }),
  };
}
