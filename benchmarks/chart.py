"""The chart on the performance page."""

OURS, OTHERS = "#1f7a5c", "#a9b2ba"


def draw_chart(rates, path):
    """`rates` maps (model, contender) to frames a second."""
    from matplotlib.figure import Figure

    by_model = {}
    for (model, contender), rate in rates.items():
        by_model.setdefault(model, {})[contender] = rate
    heights = [len(bars) for bars in by_model.values()]
    figure = Figure(figsize=(8, 1.2 + 0.45 * sum(heights)), dpi=110, layout="constrained")
    panels = figure.subplots(len(by_model), height_ratios=heights, squeeze=False)[:, 0]
    for panel, (model, bars) in zip(panels, by_model.items(), strict=True):
        names = sorted(bars, key=bars.get)
        colours = [OURS if name == "edgesight" else OTHERS for name in names]
        drawn = panel.barh(names, [bars[name] for name in names], color=colours)
        panel.bar_label(drawn, fmt="%.0f", padding=4)
        panel.set_title(f"{model}: frames a second, 720p H.264 to an MQTT subscriber", loc="left")
        panel.set_xticks([])
        panel.margins(x=0.08)
        panel.tick_params(length=0)
        panel.spines[:].set_visible(False)
    figure.savefig(path)
