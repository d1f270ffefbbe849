// Makes a live element like a freshly rendered one, touching only what differs.
// What holds the focus or selected text is never moved, and the children of [data-keep] belong to other scripts.

export function morph(old, fresh) {
  const selection = getSelection();
  const range = selection.isCollapsed ? null : selection.getRangeAt(0);
  const selected = (node) => Boolean(range?.intersectsNode(node));
  const inUse = (node) => node.contains(document.activeElement) || selected(node);
  const focused = document.activeElement;
  update(old, fresh, { selected, inUse });
  if (!focused.isConnected) document.getElementById("main").focus({ preventScroll: true });
}

// A button is never turned into another action's, or another job's, under someone's finger.
const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.act || node.dataset?.undo || node.dataset?.nodeAction || ""}`;

function update(old, fresh, use) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data && !use.selected(old)) old.data = fresh.data;
    return;
  }
  const kept = old.hasAttribute("data-keep");
  const ours = (name) => name !== "open" && !(kept && name === "class");
  for (const { name } of [...old.attributes]) if (ours(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (ours(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (!kept) updateChildren(old, fresh, use);
}

function updateChildren(old, fresh, use) {
  const spare = new Map();
  for (const child of [...old.childNodes].reverse()) {
    if (!spare.has(keyOf(child))) spare.set(keyOf(child), []);
    spare.get(keyOf(child)).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const match = spare.get(keyOf(child))?.pop();
    if (match) update(match, child, use);
    return match ?? child;
  });
  for (const gone of [...spare.values()].flat()) {
    if (gone.nodeName === "TR" && use.inUse(gone)) gone.classList.add("gone"); // until it is let go of
    else if (!use.selected(gone)) gone.remove();
  }
  const placed = new Set(wanted);
  let next = old.firstChild;
  for (const child of wanted) {
    while (next && !placed.has(next)) next = next.nextSibling;
    if (child === next) next = next.nextSibling;
    else if (child.parentNode === old && use.inUse(child)) next = child.nextSibling; // the others go round it
    else old.insertBefore(child, next);
    placed.delete(child);
  }
}
