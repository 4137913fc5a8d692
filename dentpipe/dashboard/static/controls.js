// Filters, and the patient page's slices, 3D view, overlays and tooth numbers.
const queryAll = (selector) => [...document.querySelectorAll(selector)];

document.querySelector(".filters")?.addEventListener("change", ({ currentTarget: form }) => {
  location.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
});

async function fetchOrThrow(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} returned status ${response.status}`);
  return response;
}

for (const slider of queryAll(".slices input")) {
  let loadedIndex, isLoading;
  const loadSlice = async () => {
    if (isLoading) return; // Only one request is in flight; the loop below then fetches the latest index.
    isLoading = true;
    try {
      while (loadedIndex !== slider.value) {
        loadedIndex = slider.value;
        const response = await fetchOrThrow(slider.dataset.source.replace("INDEX", loadedIndex));
        slider.closest(".slices").firstElementChild.innerHTML = await response.text();
      }
    } finally {
      isLoading = false;
    }
  };
  slider.addEventListener("input", loadSlice);
  loadSlice();
}

async function drawMeshes(element) {
  const plotlyLoaded = new Promise((onload, onerror) => {
    document.head.append(Object.assign(document.createElement("script"), { src: "/plotly.js", onload, onerror }));
  });
  const teeth = await (await fetchOrThrow(element.dataset.source)).json();
  await plotlyLoaded;
  const hidden = { visible: false, showspikes: false };
  const camera = { eye: { x: 1.05, y: -1.15, z: 0.15 } };
  const scene = { aspectmode: "data", dragmode: "turntable", xaxis: hidden, yaxis: hidden, zaxis: hidden, camera };
  const lighting = { ambient: 0.45, diffuse: 0.75, specular: 0.25, roughness: 0.45 };
  const layout = { scene, margin: { l: 0, r: 0, t: 0, b: 0 }, paper_bgcolor: "rgba(0,0,0,0)" };
  await Plotly.newPlot(element, teeth.map((tooth) => ({ ...tooth, lighting })), layout, PLOT_OPTIONS);
  element.classList.add("drawn");
}

// The 3D view is expensive, so it is drawn when it is scrolled into view.
const observer = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    observer.unobserve(target);
    drawMeshes(target);
  }
});
addEventListener("load", () => queryAll("#teeth-3d").forEach((element) => observer.observe(element)));

function highlightTooth(label) {
  for (const element of queryAll("[data-label]")) element.classList.toggle("highlighted", element.dataset.label === label);
}

document.addEventListener("mouseover", ({ target }) => highlightTooth(target.closest("[data-label]")?.dataset.label));
document.addEventListener("focusin", ({ target }) => highlightTooth(target.closest("[data-label]")?.dataset.label));
document.addEventListener("click", ({ target }) => {
  const label = target.closest(".image [data-label]")?.dataset.label;
  document.querySelector(`.numbers [data-label="${label}"] select`)?.focus();
});

for (const checkbox of queryAll("[data-overlay]")) {
  const overlay = document.querySelector(`.overlay[data-name="${CSS.escape(checkbox.dataset.overlay)}"]`);
  checkbox.addEventListener("change", () => overlay?.classList.toggle("hidden", !checkbox.checked));
}

for (const select of queryAll(".numbers select")) {
  select.addEventListener("change", () => {
    select.parentElement.classList.toggle("changed", select.value !== select.dataset.predicted);
    const numbers = queryAll(".numbers select").map((other) => other.value);
    for (const other of queryAll(".numbers select")) {
      const isDuplicate = other.value !== "" && numbers.indexOf(other.value) !== numbers.lastIndexOf(other.value);
      other.parentElement.classList.toggle("duplicate", isDuplicate);
    }
  });
}

for (const input of queryAll("[name=reviewer]")) {
  input.value ||= localStorage.getItem("reviewer") ?? "";
  input.addEventListener("change", () => localStorage.setItem("reviewer", input.value));
}
