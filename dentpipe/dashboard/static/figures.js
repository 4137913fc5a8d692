// Draws each figure from the JSON inside it.
const PLOT_OPTIONS = { displayModeBar: false, responsive: true };

for (const element of document.querySelectorAll(".figure")) {
  const { data, layout } = JSON.parse(element.textContent);
  Plotly.newPlot(element, data, layout, PLOT_OPTIONS).then(() => element.classList.add("drawn"));
}
