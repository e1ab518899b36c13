// Add, rename, merge and drop classes.

import { names } from "./chooser.js";
import { button, fill, h, note, row, some, whenChanged } from "./dom.js";
import { act } from "./server.js";

const add = (name) => act("rename", { new: name });

function form(value, label, verbFor, done, ...rest) {
  const input = h("input", { value, "aria-label": label, list: "known", autocomplete: "off", oninput: () => show() });
  const submit = h("button");
  const show = () => {
    const name = input.value.trim();
    submit.disabled = !name || name === value || !verbFor(name);
    fill(submit, verbFor(name === value ? "" : name) || verbFor(""));
  };
  show();
  const onsubmit = (event) => (event.preventDefault(), done(input.value.trim()));
  return h("form", { onsubmit }, row(input, submit, rest));
}

export function classes(root) {
  const draw = whenChanged((all) => {
    const line = ({ name, count }) => {
      const drop = () => act("rename", { old: name });
      const after = count ? h("span", { class: "note" }, some(count, "label")) : button("Drop", drop, { type: "button" });
      return form(name, `Name of ${name}`, (typed) => (names().includes(typed) ? "Merge" : "Rename"), (typed) => act("rename", { old: name, new: typed }), after);
    };
    fill(root, note("Give a class the name of another to merge the two."), all.map(line),
      form("", "A new class", (typed) => !names().includes(typed) && "Add", add),
      h("datalist", { id: "known" }, names().map((name) => h("option", { value: name }))));
    if (document.activeElement === document.body) root.focus({ preventScroll: true });
  });
  return { update: (state) => draw(state.classes), choose: (name) => names().includes(name) || add(name), keys: {} };
}
