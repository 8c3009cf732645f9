// The panels at the sides, which collapse and resize. A narrow window starts without them, and has room for only one.
import { byId, clamp } from "./dom.js";

const narrow = matchMedia("(max-width: 1099px)"), PANELS = ["names", "info"];

/** @param {string} id @param {boolean} isOpen */
export function showPanel(id, isOpen) {
  byId(id).hidden = byId(`${id}-edge`).hidden = !isOpen;
  byId(`${id}-toggle`).ariaExpanded = String(isOpen);
  if (isOpen && narrow.matches) for (const other of PANELS) if (other !== id) showPanel(other, false);
}

/** @param {() => void} opened */
export function connectPanels(opened) {
  const fitWindow = () => PANELS.forEach((id) => showPanel(id, !narrow.matches));
  fitWindow();
  narrow.onchange = fitWindow;
  PANELS.forEach((id, side) => {
    const panel = byId(id), edge = byId(`${id}-edge`);
    const resize = (/** @type {number} */ width) => (panel.style.width = `${clamp(width, 140, innerWidth * 0.45)}px`);
    byId(`${id}-toggle`).onclick = () => (showPanel(id, panel.hidden !== false), side && panel.focus(), opened());
    edge.onpointerdown = (event) => (event.preventDefault(), edge.setPointerCapture(event.pointerId));
    edge.onpointermove = ({ pointerId, clientX }) => edge.hasPointerCapture(pointerId) && resize(side ? innerWidth - clientX : clientX);
    edge.onkeydown = (event) => {
      const change = { ArrowLeft: -20, ArrowRight: 20 }[event.key];
      if (change) event.preventDefault(), resize(panel.offsetWidth + (side ? -change : change));
    };
  });
}
