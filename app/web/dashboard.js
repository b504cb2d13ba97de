// Names and errors come from users and cameras: they go into the page only as textContent.
"use strict";

const SECONDS = 10;
const PANELS = ["x", "y", "open"];
const cards = new Map();
const $ = (selector, within = document) => within.querySelector(selector);
const number = (value, digits = 0) =>
  value === null ? "–" : value.toLocaleString("en", { maximumFractionDigits: digits });
const address = (path, source) => `${path}?${new URLSearchParams({ source })}`;

async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(5000) });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function fillTable(body, rows) {
  body.replaceChildren();
  for (const row of rows) {
    const line = body.insertRow();
    for (const text of row) line.insertCell().textContent = text;
  }
}

function newCard(name) {
  const card = $("#source").content.firstElementChild.cloneNode(true);
  card.dataset.name = $("h3", card).textContent = name;
  const button = $("button", card);
  button.onclick = () => {
    button.ariaPressed = String(button.ariaPressed !== "true");
    $("img", card).hidden = true;
  };
  return card;
}

function showSource(card, source) {
  $(".state", card).textContent = source.state;
  $(".state", card).classList.toggle("running", source.state === "running");
  const figures = [
    number(source.frames) + (source.expected ? ` of ${number(source.expected)}` : ""),
    number(source.rate, 1),
    number(source.dropped),
    source.latency_ms === null ? "–" : `${number(source.latency_ms, 1)}, ${number(source.latency_p99_ms, 1)}`,
  ];
  card.querySelectorAll("dd").forEach((cell, index) => (cell.textContent = figures[index]));
  const errors = [
    source.errors && `${number(source.errors)} frames with errors`,
    source.last_error && `Last error: ${source.last_error}`,
  ];
  $(".error", card).textContent = errors.filter(Boolean).join(". ");
  $(".live", card).hidden = !source.live || !source.frames;
  $("progress", card).hidden = !source.expected;
  if (source.expected) $("progress", card).value = source.frames / source.expected;
}

function showStatus({ sources, workers, backlog, problems }) {
  $("#overview").textContent =
    `Sources: ${sources.length} · Workers: ${workers.length} · Backlog: ${backlog.runs} runs ` +
    `(${number(backlog.bytes / 2 ** 20, 1)} MB), ${backlog.cameras} cameras`;
  $("#no-sources").hidden = sources.length > 0;
  const gone = new Set(cards.keys());
  sources.forEach((source, index) => {
    const key = source.live ? `camera ${source.name}` : source.job;
    gone.delete(key);
    if (!cards.has(key)) {
      cards.set(key, newCard(source.name));
      $("#sources").insertBefore(cards.get(key), $("#sources").children[index] ?? null);
    }
    showSource(cards.get(key), source);
  });
  for (const key of gone) {
    cards.get(key).remove();
    cards.delete(key);
  }
  fillTable($("#workers"), workers.map((w) => [w.name, `${number(100 * w.load)}%`, number(w.frames)]));
  $("#problems").hidden = !problems.length;
  fillTable($("#problems tbody"), problems.map((p) => [new Date(1000 * p.time).toLocaleString(), p.message]));
}

// A row is [time, face, left x, right x, left y, right y, left openness, right openness].
function plot(canvas, allRows) {
  const pen = canvas.getContext("2d");
  const colour = (name) => getComputedStyle(canvas).getPropertyValue(`--${name}`);
  const end = allRows.at(-1)?.[0] ?? 0;
  const rows = allRows.filter((row) => row[0] >= end - SECONDS);
  const faces = new Set(rows.map((row) => row[1]).filter((face) => face !== null));
  const [margin, band] = [130, canvas.height / PANELS.length];
  const across = (time) => canvas.width - ((end - time) / SECONDS) * (canvas.width - margin);
  pen.reset();
  pen.font = "22px system-ui";
  pen.lineWidth = 2.5;
  PANELS.forEach((label, panel) => {
    const columns = [2 + 2 * panel, 3 + 2 * panel];
    const values = rows.flatMap((row) => columns.map((c) => row[c])).filter((v) => v !== null);
    const [low, high] = label === "open" ? [0, 1] : [Math.min(...values) - 2, Math.max(...values) + 2];
    const top = panel * band + 6;
    const down = (value) => top + (band - 18) * (label === "y" ? value - low : high - value) / (high - low);
    pen.fillStyle = colour("line");
    pen.fillRect(margin, top + band - 12, canvas.width, 1);
    pen.fillStyle = colour("faint");
    pen.fillText(label, 0, top + band / 2);
    if (!values.length) return;
    pen.fillText(number(label === "y" ? low : high), 65, top + 16);
    pen.fillText(number(label === "y" ? high : low), 65, top + band - 18);
    for (const face of faces) {
      columns.forEach((column, side) => {
        pen.strokeStyle = colour(side ? "right" : "left");
        pen.beginPath();
        let joined = false;
        for (const row of rows.filter((r) => r[1] === face || r[1] === null)) {
          if (row[column] !== null) pen[joined ? "lineTo" : "moveTo"](across(row[0]), down(row[column]));
          joined = row[column] !== null;
        }
        pen.stroke();
      });
    }
  });
}

async function refreshCard(card) {
  const { top, bottom } = card.getBoundingClientRect();
  if ($(".live", card).hidden || bottom < 0 || top > innerHeight) return;
  plot($("canvas", card), await (await get(address("rows", card.dataset.name))).json());
  const wanted = () => $("button", card).ariaPressed === "true";
  if (!wanted()) return;
  const picture = await (await get(address("preview", card.dataset.name))).blob();
  const image = $("img", card);
  URL.revokeObjectURL(image.src);
  if (picture.size) image.src = URL.createObjectURL(picture);
  image.hidden = !picture.size || !wanted();
}

async function refresh() {
  try {
    if (!document.hidden) {
      showStatus(await (await get("status")).json());
      await Promise.all([...cards.values()].map(refreshCard));
    }
    $("#trouble").hidden = true;
  } catch (error) {
    $("#trouble").textContent = `These figures are out of date: ${error.message}`;
    $("#trouble").hidden = false;
  }
  setTimeout(refresh, 500);
}

refresh();
