// The server has the truth. The page shows a change only once the server has confirmed it.

const token = new URLSearchParams(location.search).get("token");
const listeners = [];

export const page = {
  state: null,
  gone: false,
  closed: false,
  busy: false,
  measuring: false,
  error: "",
  last: "",
  conflict: null, // The step that could not be undone whole.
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
    [page.error, page.conflict] = [answer.error, answer.conflict];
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
export async function act(action, body) {
  if (page.busy || page.gone) return null;
  Object.assign(page, { busy: true, error: "", conflict: null });
  changed();
  const answer = await request(action, body);
  page.busy = false;
  if (answer) page.last = answer.message ?? page.last;
  else await request("state");
  changed();
  return answer;
}

export const changesOf = (cards, nameOf) => cards.map((card) => ({ row: card.row, label: nameOf(card), was: card.label }));

export function tell(text) {
  page.last = text;
  changed();
}

export async function poll() {
  if (page.closed) return;
  if (!page.busy) await request("state");
  const behind = !page.state?.next || page.state.fitted !== page.state.version;
  setTimeout(poll, behind && !page.gone ? 250 : 1000);
}
