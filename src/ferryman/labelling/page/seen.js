// The one rule for what may be labelled: an image that has loaded and has been on screen for a moment.

const ONE = 250; // Milliseconds. A second press that comes sooner was not a judgement.
const MANY = 800;
const watched = new WeakMap();

const observer = new IntersectionObserver(
  (entries) => entries.forEach(({ target, intersectionRatio }) => update(target, { visible: intersectionRatio >= 0.4 })),
  { threshold: 0.4, rootMargin: "0px 0px -50px" }, // Its caption must fit too.
);

function update(image, change) {
  const state = Object.assign(watched.get(image), change);
  clearTimeout(state.timer);
  if (!state.visible || !image.naturalWidth || isSeen(image)) return;
  state.timer = setTimeout(() => {
    if (document.hidden) return document.addEventListener("visibilitychange", () => update(image), { once: true });
    image.dataset.seen = "";
    observer.unobserve(image);
    image.dispatchEvent(new Event("seen", { bubbles: true }));
  }, state.time);
}

// Call it each time that the image is put on the page. It takes longer to see one among many.
export function watch(image, amongMany) {
  clearTimeout(watched.get(image)?.timer);
  delete image.dataset.seen;
  watched.set(image, { time: amongMany ? MANY : ONE, visible: false });
  image.onload = () => update(image);
  observer.unobserve(image);
  observer.observe(image);
  return image;
}

export const isSeen = (image) => "seen" in image.dataset;
export const isBroken = (image) => image.complete && !image.naturalWidth;
export const isAppearing = (image) => watched.get(image).visible && !isSeen(image) && !isBroken(image);
