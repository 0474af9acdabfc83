// A whole study has about a hundred charts, so each is drawn only as the reader nears it.
const config = { displaylogo: false, responsive: true, modeBarButtons: [["toImage", "resetScale2d"]] };
const plates = document.querySelectorAll(".plate");

function draw(plate) {
  const plot = plate.querySelector(".plot");
  if (plot.data) return;
  const { data, layout } = JSON.parse(plate.querySelector("script").textContent);
  if (plate.clientWidth < 640) {
    // On a phone a drag must scroll the page, and a legend fits only under the chart.
    layout.dragmode = false;
    layout.margin = { ...layout.margin, l: 40, r: 10 };
    layout.legend = { ...layout.legend, orientation: "h", x: 0, xref: "container", y: 0, yref: "container", yanchor: "bottom" };
  }
  return Plotly.newPlot(plot, data, layout, { ...config, displayModeBar: plate.clientWidth < 640 ? false : "hover" });
}

const nearing = new IntersectionObserver(
  entries => entries.filter(entry => entry.isIntersecting).forEach(entry => draw(entry.target)),
  { rootMargin: "800px 0px" },
);
// A chart that is wider than its frame says so, and takes the focus so that the arrow keys scroll it.
const resizing = new ResizeObserver(entries => entries.forEach(({ target: plate }) => {
  const frame = plate.querySelector(".scroll");
  const wide = parseInt(plate.querySelector(".plot").style.minWidth) > frame.clientWidth;
  plate.querySelector(".sideways").hidden = !wide;
  frame.tabIndex = wide ? 0 : -1;
}));
plates.forEach(plate => { nearing.observe(plate); resizing.observe(plate); });
addEventListener("beforeprint", () => plates.forEach(draw));
