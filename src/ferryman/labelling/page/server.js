// The server has the truth. The page shows a change only once the server has confirmed it.

const token = new URLSearchParams(location.search).get("token");
const listeners = [];
const undoKey = `undo-${token}`;
const MOST_UNDONE = 200;

export const page = {
  state: null,
  gone: false,
  closed: false,
  busy: false,
  measuring: false,
  error: "",
  last: "",
  undo: JSON.parse(sessionStorage.getItem(undoKey)) ?? [],
};

export const onChange = (listener) => listeners.push(listener);
export const changed = () => listeners.forEach((listener) => listener());
export const imageAddress = (row, large) => `/image/${row}?token=${token}${large ? "&large" : ""}`;

let asked = 0;
let answered = 0;

// Gives null if it failed, and then the page says why.
export async function request(action, body) {
  const address = `/api/${action}?token=${token}${page.measuring ? "&measuring" : ""}`;
  const number = ++asked;
  let answer = null;
  try {
    const options = body
      ? { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) }
      : { signal: AbortSignal.timeout(10000) };
    const response = await fetch(address, options);
    page.gone = response.status === 403; // Another run has taken over the port.
    if (response.status >= 500) page.error = "That failed. The reason is shown in the terminal.";
    else if (!page.gone) answer = await response.json();
  } catch {
    page.gone = true;
  }
  if (answer?.error) {
    page.error = answer.error;
    answer = null;
  } else if (answer) {
    const state = answer.state ?? answer;
    const newer = Math.sign((state.version ?? 0) - (page.state?.version ?? 0)) || number - answered;
    if (newer > 0) [page.state, answered] = [state, number];
  }
  changed();
  return answer;
}

// One change at a time: a key that comes sooner was meant for an image that is not shown yet.
export async function act(action, body, message, undoing) {
  if (page.busy || page.gone) return null;
  Object.assign(page, { busy: true, error: "" });
  const answer = await request(action, body);
  page.busy = false;
  if (answer) {
    page.last = message;
    const step = undoing?.(answer);
    if (step) keepUndo([...page.undo, { ...step, message }].slice(-MOST_UNDONE));
  } else await request("state");
  changed();
  return answer;
}

export function label(cards, nameOf, message) {
  const changes = cards.map((card) => ({ row: card.row, label: nameOf(card), was: card.label }));
  const undoing = ({ undo }) =>
    undo.length && { action: "label", body: { changes: undo }, card: cards.length === 1 && cards[0] };
  return act("label", { changes }, message, undoing);
}

export async function undo() {
  const step = page.undo.at(-1);
  if (!step || page.busy || page.gone) return null;
  const answer = await act(step.action, step.body, `Undone: ${step.message}`);
  if (!page.gone) keepUndo(page.undo.slice(0, -1));
  changed();
  return answer && step;
}

function keepUndo(steps) {
  page.undo = steps;
  try {
    sessionStorage.setItem(undoKey, JSON.stringify(steps));
  } catch {
    sessionStorage.removeItem(undoKey); // Too large to outlast a reload.
  }
}

export async function poll() {
  if (page.closed) return;
  if (!page.busy) await request("state");
  const behind = !page.state?.next || page.state.fitted !== page.state.version;
  setTimeout(poll, behind && !page.gone ? 250 : 1000);
}
