// On a narrow screen a table's rows are stacked, so each cell carries its column's name.

export function labelCells(within) {
  for (const table of within.querySelectorAll("table:has(> thead)")) {
    const names = [...[...table.tHead.rows].at(-1).cells].flatMap((cell) => Array(cell.colSpan).fill(cell.textContent.trim()));
    for (const row of table.querySelectorAll(":scope > :is(tbody, tfoot) > tr:not(.note)")) {
      let column = 0;
      for (const cell of row.cells) {
        if (names[column] && cell.colSpan === 1) cell.dataset.label = names[column];
        cell.toggleAttribute("data-blank", !cell.firstElementChild && ["", "–"].includes(cell.textContent.trim()));
        column += cell.colSpan;
      }
    }
  }
}
