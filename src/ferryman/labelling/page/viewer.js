// A scene that pans and zooms, with its map and its labelled points over it. Places are [x, y] in its pixels.

import { colour, h } from "./dom.js";
import { imageAddress, page } from "./server.js";

const MOST_MAP_TILES = 20; // With those at the edges, the server keeps what this many need.
const AT_ONCE = 2; // For each layer, so that a click never waits for a connection.
const latLng = ([x, y]) => L.latLng(y, x);
const placeOf = ({ lat, lng }) => [lng, lat];

// Its tiles are canvases, which keep their old picture until the new one has arrived.
function tileLayer(query, options) {
  const tiles = new Map();
  const waiting = new Set();
  let running = 0;
  function fetchNext() {
    for (const canvas of waiting) {
      if (running === AT_ONCE) return;
      const address = query(tiles.get(canvas));
      const image = new Image();
      waiting.delete(canvas);
      running += 1;
      image.onload = image.onerror = () => {
        running -= 1;
        if (image.naturalWidth && tiles.has(canvas) && address === query(tiles.get(canvas))) {
          canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
          canvas.getContext("2d").drawImage(image, 0, 0);
          canvas.dataset.shows = address;
        }
        fetchNext();
      };
      image.src = address;
    }
  }
  const layer = L.gridLayer({ keepBuffer: 0, updateWhenZooming: false, maxNativeZoom: 0, ...options });
  layer.createTile = (at) => {
    const canvas = h("canvas", { width: page.state.tile, height: page.state.tile });
    tiles.set(canvas, at);
    waiting.add(canvas);
    queueMicrotask(fetchNext);
    return canvas;
  };
  layer.on("tileunload", ({ tile }) => (tiles.delete(tile), waiting.delete(tile)));
  layer.refresh = () => (tiles.forEach((_, canvas) => waiting.add(canvas)), fetchNext());
  return layer;
}

// `drawn` gets the path of a click or a stroke, `erased` a point's place, and `moved` nothing.
export function viewer(element, { drawn, erased, moved, isDrawing }) {
  const crs = L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) });
  const map = L.map(element, { crs, zoomSnap: 0.25, maxZoom: 5, attributionControl: false, boxZoom: false, doubleClickZoom: false, keyboard: false, fadeAnimation: false, zoomAnimation: false });
  const [layers, points, ring] = [L.layerGroup(), L.layerGroup(), L.layerGroup()].map((each) => each.addTo(map));
  let overlay, stroke, opacity, strokeEnded;
  const self = { scene: null };

  self.open = (number) => {
    if (number === self.scene) return;
    const { size, map_side: side } = page.state.scenes[number];
    const bounds = L.latLngBounds(latLng([0, 0]), latLng(size));
    const { x: width, y: height } = map.getSize();
    const whole = Math.floor(4 * Math.log2(Math.min(width / size[0], height / size[1]))) / 4;
    const fits = Math.ceil(size[0] / side) * Math.ceil(size[1] / side) <= 1.5 * MOST_MAP_TILES;
    const nearest = fits ? whole - 1 : Math.log2((width * height) / MOST_MAP_TILES / side ** 2) / 2;
    const address = imageAddress(number);
    self.scene = number;
    [layers, points].forEach((each) => each.clearLayers());
    map.setMinZoom(Math.min(whole - 1, 0)).setView(bounds.getCenter(), Math.min(whole, 5), { animate: false });
    overlay = tileLayer(({ x, y }) => `${address}&x=${x}&y=${y}&version=${page.state.version}`, { bounds, tileSize: side, minNativeZoom: 0, minZoom: Math.ceil(nearest), opacity, zIndex: 2, className: "overlay" });
    layers.addLayer(tileLayer(({ x, y, z }) => `${address}&x=${x}&y=${y}&level=${-z}`, { bounds, tileSize: page.state.tile, minZoom: -32, className: "scene" })).addLayer(overlay);
  };
  self.isMapped = () => Math.round(map.getZoom()) >= overlay.options.minZoom;
  self.refresh = () => overlay.refresh();
  self.setOpacity = (value) => ((opacity = value), overlay?.setOpacity(value));
  self.goTo = (place) => map.setView(latLng(place), Math.log2(map.getSize().y / (0.8 * page.state.scenes[self.scene].map_side)), { animate: false });
  self.isNear = (one, other) => map.latLngToContainerPoint(latLng(one)).distanceTo(map.latLngToContainerPoint(latLng(other))) < 6;

  self.showPoints = (all) => {
    const slots = new Map(page.state.classes.map(({ name, slot }) => [name, slot]));
    points.clearLayers();
    for (const [x, y, name] of all) {
      const marker = L.circleMarker(latLng([x, y]), { radius: 5, color: "#fff", weight: 1.5, fillColor: colour(slots.get(name)), fillOpacity: 1, className: "point" });
      marker.bindTooltip(h("span", {}, name)).on("contextmenu", (event) => (L.DomEvent.stop(event), erased([x, y]))).addTo(points);
    }
  };
  self.showRing = (place) => {
    ring.clearLayers();
    for (const [color, weight] of place ? [["#000", 5], ["#ff0", 2.5]] : []) {
      L.circleMarker(latLng(place), { radius: 11, color, weight, fill: false, interactive: false, className: "ring" }).addTo(ring);
    }
  };

  // It must come before the viewer's own listener, which would start to pan.
  element.addEventListener("pointerdown", (event) => {
    const draws = event.button === 0 && (event.shiftKey || isDrawing()) && !event.target.closest(".leaflet-control");
    if (!draws) return map.dragging.enable();
    map.dragging.disable();
    element.setPointerCapture(event.pointerId);
    stroke = L.polyline([map.mouseEventToLatLng(event)], { color: "#fff", weight: 4 }).addTo(map);
  }, true);
  element.addEventListener("pointermove", (event) => stroke?.addLatLng(map.mouseEventToLatLng(event)));
  element.addEventListener("pointerup", (event) => {
    if (!stroke) return;
    drawn(stroke.remove().getLatLngs().map(placeOf));
    [stroke, strokeEnded] = [null, event.timeStamp];
  });
  map.on("click", ({ latlng, originalEvent }) => !(originalEvent.timeStamp - strokeEnded < 100) && drawn([placeOf(latlng)]));
  map.on("moveend", () => overlay && moved());
  self.close = () => map.remove();
  return self;
}
