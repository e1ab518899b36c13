// Limit every view to the images with one value in a column.

import { byId, fill, h, whenChanged } from "./dom.js";
import { act, onChange, page, request } from "./server.js";

// `reopen` draws the view anew, also when another tab has changed the filter.
export async function setUp(reopen) {
  const { columns = {} } = (await request("columns", {})) ?? {};
  const option = (column) => (value) => h("option", { value: JSON.stringify([column, value]) }, `${column}: ${value || "none"}`);
  const groups = Object.entries(columns).map(([column, values]) => h("optgroup", { label: column }, values.map(option(column))));
  const menu = byId("filter");
  fill(menu, h("option", { value: "null" }, "All images"), groups);
  menu.hidden = !groups.length;
  let shown = JSON.stringify(page.state.filter);
  const draw = whenChanged((filter) => {
    menu.value = JSON.stringify(filter);
    if (shown !== (shown = menu.value)) reopen();
  });
  menu.addEventListener("change", async () => {
    const [column, value] = JSON.parse(menu.value) ?? [];
    if (!(await act("filter", { column, value }))) menu.value = shown;
  });
  draw(page.state.filter);
  onChange(() => draw(page.state.filter));
}
