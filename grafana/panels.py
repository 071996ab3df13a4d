"""The kinds of panel that the dashboards are made of, on Grafana's foundation SDK."""

import json
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, table, timeseries, xychart
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from grafana_foundation_sdk.models.xychart import SeriesMapping, XYShowMode

Panel = heatmap.Panel | stat.Panel | table.Panel | timeseries.Panel | xychart.Panel
Columns = dict[str, tuple[str, str]]
"""A query and its unit, by heading."""

_SOURCE = kinds.DataSourceRef(type_val="prometheus", uid="${datasource}")
_TAG = "mcp-loadgen"


def _query(expr: str, index: int = 0) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(_SOURCE).expr(expr).ref_id(ascii_uppercase[index])


def _legend() -> common.VizLegendOptions:
    return common.VizLegendOptions().show_legend(True).placement(kinds.LegendPlacement.BOTTOM)


def _red_from(limit: float | None) -> dashboard.ThresholdsConfig:
    steps = [models.Threshold(color="green"), models.Threshold(limit, "red")] if limit else []
    return dashboard.ThresholdsConfig().steps(steps or [models.Threshold(color="text")])


def figure(title: str, about: str, expr: str, unit: str = "short", red_from: float | None = None) -> Panel:
    panel = stat.Panel().title(title).description(about).unit(unit).span(4).height(4).no_value("-")
    panel.thresholds(_red_from(red_from)).reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.graph_mode(kinds.BigValueGraphMode.NONE).with_target(_query(expr).instant())


def chart(
    title: str, about: str, unit: str, lines: dict[str, str], span: int = 12, limit: float | None = None
) -> Panel:
    panel = timeseries.Panel().title(title).description(about).unit(unit).span(span).height(8).min(0)
    panel.legend(_legend()).tooltip(common.VizTooltipOptions().mode(kinds.TooltipDisplayMode.MULTI))
    if limit:
        dashed = common.GraphThresholdsStyleConfig().mode(kinds.GraphThresholdsStyleMode.DASHED)
        panel.thresholds(_red_from(limit)).thresholds_style(dashed)
    return panel.targets([_query(expr, index).legend_format(name) for index, (name, expr) in enumerate(lines.items())])


def heat_map(title: str, about: str, expr: str) -> Panel:
    panel = heatmap.Panel().title(title).description(about).span(12).height(8).calculate(False).max_data_points(200)
    panel.y_axis(heatmap.YAxisConfig().unit("s"))
    return panel.with_target(_query(expr).format(PromQueryFormat.HEATMAP).legend_format("{{le}}"))


def _join(panel: table.Panel | xychart.Panel, columns: Columns, sort_by: str) -> None:
    """One row for each set of labels, and one column for each query."""
    for index, (heading, (expr, unit)) in enumerate(columns.items()):
        panel.with_target(_query(expr, index).format(PromQueryFormat.TABLE).instant())
        panel.override_by_name(heading, [models.DynamicConfigValue("unit", unit)])
    headings = {f"Value #{ref}": heading for ref, heading in zip(ascii_uppercase, columns, strict=False)}
    for name, options in (
        ("merge", {}),
        ("organize", {"excludeByName": {"Time": True}, "renameByName": headings}),
        ("sortBy", {"sort": [{"field": sort_by}]}),
    ):
        panel.with_transformation(models.DataTransformerConfig(id_val=name, options=options))


def grid(title: str, about: str, columns: Columns, sort_by: str) -> Panel:
    panel = table.Panel().title(title).description(about).span(24).height(8).no_value("-")
    _join(panel, columns, sort_by)
    return panel


def curve(title: str, about: str, columns: Columns, markers: dict[str, str]) -> Panel:
    """The first column is the x axis. `markers` gives the columns to draw as large points, with their colours."""
    x, *ys = columns
    panel = xychart.Panel().title(title).description(about).span(12).height(8).legend(_legend())
    _join(panel, columns, x)
    for name, colour in markers.items():
        look = {"custom.pointSize.fixed": 16, "color": {"mode": "fixed", "fixedColor": colour}}
        panel.override_by_name(name, [models.DynamicConfigValue(key, value) for key, value in look.items()])
    frame = xychart.XychartXYSeriesConfigFrame().matcher(xychart.MatcherConfig().id("byIndex").options(0))
    named = {name: xychart.MatcherConfig().id("byName").options(name) for name in columns}
    across = xychart.XychartXYSeriesConfigX().matcher(named[x])
    ups = [xychart.XychartXYSeriesConfigY().matcher(named[y]) for y in ys]
    panel.show(XYShowMode.POINTS_AND_LINES).mapping(SeriesMapping.MANUAL)
    return panel.series([xychart.XYSeriesConfig().frame(frame).x(across).y(up) for up in ups])


def board(uid: str, title: str, panels: list[Panel]) -> str:
    """As JSON."""
    built = dashboard.Dashboard(title).uid(uid).tags([_TAG]).refresh("5s").time("now-15m", "now")
    built.tooltip(models.DashboardCursorSync.CROSSHAIR)
    others = dashboard.DashboardLink(_TAG).type(models.DashboardLinkType.DASHBOARDS).tags([_TAG])
    built.link(others.keep_time(True).include_vars(True))
    built.with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
    for label in ("job", "instance"):
        variable = dashboard.QueryVariable(label).datasource(_SOURCE).include_all(True).all_value(".*")
        variable.query(f"label_values(mcp_loadgen_running, {label})")
        built.with_variable(variable.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED))
    for number, panel in enumerate(panels, 1):
        built.with_panel(panel.id(number).datasource(_SOURCE))
    document: dict[str, Any] = json.loads(JSONEncoder().encode(built.build()))
    for each in document["panels"]:
        # Without it, Grafana takes an XY chart for one in its old format, and rewrites the options.
        each["pluginVersion"] = "12.0.0"
        # The SDK gives a table an empty footer, where Grafana's own types have none.
        each.get("options", {}).pop("footer", None)
    for each in document["templating"]["list"]:
        # The SDK gives every variable these keys, which Grafana's own types refuse.
        for key in ("auto", "auto_count", "auto_min"):
            each.pop(key, None)
    return json.dumps(document, indent=2, sort_keys=True) + "\n"
