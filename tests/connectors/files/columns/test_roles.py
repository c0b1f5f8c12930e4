import polars as pl
import pytest

from streamcp.errors import TableError
from streamcp_connectors.files import Choices
from streamcp_connectors.files.columns.roles import recognise

CELLS = {
    "@": ["2024-03-01 01:00", "2024-03-01 02:00", "2024-03-01 03:00", "2024-03-01 04:00"],
    "$": ["a", "b", "a", "b"],
    "&": ["a", "a", "b", "b"],
    "#": ["1", "2", "3", "4"],
}


def roles(headers, inputs=(), **choices):
    """A header starting with @ holds dates, with $ or & labels, with # row numbers; others hold values."""
    cells = {h.lstrip("@$&#"): CELLS.get(h[0], ["1.5", "2.5", "1.5", "2.5"]) for h in headers.split(",")}
    found = recognise(pl.DataFrame(cells), Choices(**choices), inputs).roles
    return {role: ",".join(names) for role, names in found.items()}


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (
            "$SERIES,@Time,Forecast,ACTUAL,weight,scale",
            "series=SERIES time=Time forecast=Forecast actual=ACTUAL",
        ),
        (
            "#index,$unique_id,@ds,@cutoff,y,AutoARIMA,AutoARIMA-lo-90,AutoARIMA-hi-90,Mine",
            "series=unique_id time=ds issued=cutoff forecast=AutoARIMA,Mine actual=y",
        ),
        ("@ds,trend,yhat,yhat_lower,yhat_upper,y", "time=ds forecast=yhat actual=y"),
        ("@timestamp,y_true,y_pred,error", "time=timestamp forecast=y_pred actual=y_true"),
        ("@date,load,load_forecast,forecast_error,temp", "time=date forecast=load_forecast actual=load"),
        (
            "@when,#id,$station,observed,arima,xgboost",
            "series=station time=when forecast=arima,xgboost actual=observed",
        ),
        (
            "@forecast_date,@target_date,prediction,value",
            "time=target_date issued=forecast_date forecast=prediction actual=value",
        ),
        ("@forecast_date,pred,obs", "time=forecast_date forecast=pred actual=obs"),
        ("@date,@created_at,#h,pred,obs", "time=date issued=created_at horizon=h forecast=pred actual=obs"),
        (
            "@local_time,@utc_time,LoadForecast,ActualLoad",
            "time=utc_time forecast=LoadForecast actual=ActualLoad",
        ),
        (
            "@time,wind_forecast,solar_forecast,solar_actual",
            "time=time forecast=solar_forecast actual=solar_actual",
        ),
        (
            "@time,forecast,actual,x_temp,$x_note",
            "time=time forecast=forecast actual=actual context=x_temp,x_note",
        ),
        ("@time,forecast,actual,p_10,p_90", "time=time forecast=forecast actual=actual"),
        ("p_cat,p_dog,$label", "probabilities=p_cat,p_dog actual=label"),
        (
            "@ds,pred_p10,pred_p50,pred_p90,obs",
            "time=ds forecast=pred_p50 actual=obs quantiles=pred_p10,pred_p50,pred_p90",
        ),
        ("p_a,p_b,$y_pred,$y_true", "probabilities=p_a,p_b actual=y_true"),
        ("@date,sales,price,prediction", "time=date forecast=prediction actual=sales"),
        ("@Date,Consommation,Prévision_J-1,Fioul", "time=Date forecast=Prévision_J-1 actual=Consommation"),
    ],
)
def test_usual_names(headers, expected):
    assert roles(headers) == dict(pair.split("=") for pair in expected.split())


def test_load_is_not_the_actual_of_a_forecast_of_something_else():
    with pytest.raises(TableError, match="it has no actuals"):
        roles("@time,solar_forecast,load")


def test_operator_headers():
    forecast, actual = "Day-ahead Total Load Forecast [MW] - BZN|ES", "Actual Total Load [MW] - BZN|ES"
    assert roles(f"@Time (CET),{forecast},{actual}") == {
        "time": "Time (CET)",
        "forecast": forecast,
        "actual": actual,
    }


def test_method_inputs_are_read_only_for_methods_that_use_them():
    found = roles("@ds,yhat,yhat_lower,yhat_upper,y,weight", inputs=("lower", "upper"))
    assert (found["lower"], found["upper"], found.get("weight")) == ("yhat_lower", "yhat_upper", None)


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        (
            "@time,forecast,Wind actual,Solar actual",
            "'Wind actual', 'Solar actual'; choose, as in --actual 'Wind actual'",
        ),
        ("@sent,@received,forecast,actual", "'sent', 'received'; choose, as in --time sent"),
        ("@time,$store,&item,forecast,actual", "--series store --series item"),
        ("@time,actual,temperature", "no column is named like a forecast.*'temperature'.*--forecast COLUMN"),
        (
            "@Datum von,@Datum bis,Gesamt,Sonstige",
            "no actuals.*'Gesamt', 'Sonstige'.*--forecast COLUMN --actual COLUMN",
        ),
    ],
)
def test_doubt_lists_the_candidates_and_the_flag(headers, message):
    with pytest.raises(TableError, match=message):
        roles(headers)


def test_naming_one_side_settles_the_other():
    headers = "@time,wind forecast,solar forecast,wind actual,solar actual"
    assert roles(headers, actual="wind actual")["forecast"] == "wind forecast"
    assert roles(headers, forecast=("solar forecast",))["actual"] == "solar actual"


def test_a_column_is_named_in_any_case_or_by_a_part():
    headers = "@t,Gesamt [MWh] Original,Wind Offshore [MWh],Wind Onshore [MWh]"
    found = roles(headers, forecast=("gesamt",), actual="ONSHORE")
    assert (found["forecast"], found["actual"]) == ("Gesamt [MWh] Original", "Wind Onshore [MWh]")
    with pytest.raises(TableError, match="it fits 'Wind Offshore"):
        roles(headers, forecast=("wind",))
    with pytest.raises(TableError, match="no such column"):
        roles(headers, forecast=("solar",))
    with pytest.raises(TableError, match="cannot be both --forecast and --actual"):
        roles(headers, forecast=("gesamt",), actual="gesamt")


def test_none_turns_a_role_off():
    assert "series" not in roles("@time,$region,forecast,actual", series=("none",))


def test_a_repeated_header_is_not_picked_silently(read):
    with pytest.raises(TableError, match="the actual could be any of"):
        read("time,forecast,actual,actual\n1,2,3,4\n")


def test_columns_get_the_engines_names(read):
    content = "store,item,t,h,A,B,y,Holiday\n007,x,1,1.0,2,3,4,TRUE\n"
    loaded = read(content, series=("store", "item"), forecast=("A", "B"), context=("holiday",))
    assert loaded.forecasts == ("A", "B")
    assert loaded.frame.to_dicts() == [
        {"series": "007/x", "time": 1, "horizon": 1, "A": 2, "B": 3, "actual": 4, "x_Holiday": 1}
    ]


def test_an_empty_column_of_actuals_is_told(read):
    with pytest.raises(TableError, match="no actuals: the column 'actual' is empty"):
        read("time,forecast,actual\n1,2,-\n2,3,-\n")


def test_two_quantities_are_told_and_either_side_chooses_one():
    headers = "@time,Forecast Spot Price,Actual Settled Spot Price,Forecast Load,Actual Load"
    with pytest.raises(TableError, match=r"2 quantities.*--actual 'Actual Settled Spot Price'"):
        roles(headers)
    assert roles(headers, actual="Settled")["forecast"] == "Forecast Spot Price"
    assert roles(headers, forecast=("Forecast Spot",))["actual"] == "Actual Settled Spot Price"


@pytest.mark.parametrize(
    "pair", ["Prognose (MW),Ist-Wert (MW)", "Lastprognose,Istlast", "Vorhersage,tatsächlich"]
)
def test_german_names(pair):
    found = roles(f"@Datum,{pair}")
    assert f"{found['forecast']},{found['actual']}" == pair


def test_quantiles_rivals_and_thresholds_are_inputs_and_not_forecasts_to_compare(read):
    loaded = read(
        "time,Forecast,Forecast P10,forecast_p97.5,Rival_arima,lear,Threshold,actual\n1,2,3,4,5,6,7,8\n",
        rival=("lear",),
    )
    assert loaded.forecasts == ("forecast",)
    inputs = {"forecast_p10": 3, "forecast_p97.5": 4, "rival_arima": 5, "rival_lear": 6, "threshold": 7}
    assert loaded.frame.to_dicts() == [{"time": 1, "forecast": 2, "actual": 8, **inputs}]


def test_a_header_is_never_a_pattern(read):
    assert read("time,^.*$,*,forecast,actual\n1,a,b,2,3\n").frame.rows() == [(1, 2, 3)]


def test_one_row_for_each_series_at_one_time(read):
    loaded = read("id,meter_id,time,forecast,actual\n1,a,7,1,2\n2,b,7,3,4\n")
    assert loaded.frame["series"].to_list() == ["a", "b"]


def test_the_order_of_a_name_and_its_description_does_not_choose_the_series(read):
    for header, cells in (("zone,zone_name", "{0},{0} Inc"), ("zone_name,zone", "{0} Inc,{0}")):
        rows = "".join(f"{cells.format(zone)},{time},1,2\n" for zone in "AB" for time in (1, 2))
        assert read(f"{header},time,forecast,actual\n{rows}").frame["series"].to_list() == list("AABB")


def test_issue_dates_may_be_a_spreadsheets_day_numbers(read):
    frame = read("reference_date,target_end_date,forecast,actual\n45352,45359,1,2\n").frame
    assert frame.select(pl.col("time", "issued").dt.to_string("%F")).rows() == [("2024-03-08", "2024-03-01")]


@pytest.mark.parametrize(
    ("headers", "forecast", "actual"),
    [
        *(
            (f"@ds,yhat,y,{derived}", "yhat", "y")
            for derived in ("y-yhat", "yhat - y", "abs(y-yhat)", "y_minus_yhat", "y/yhat", "resid_yhat")
        ),
        ("@time,Predicted,Actual,Actual - Predicted", "Predicted", "Actual"),
        ("@time,Load forecast,Actual load,Forecast vs Actual", "Load forecast", "Actual load"),
        ("@time,yhat,y_pred_ets,y", "yhat,y_pred_ets", "y"),
        ("@time,real-GDP forecast,other forecast,actual", "real-GDP forecast,other forecast", "actual"),
        ("@Time,Day ahead fcast,Current demand,Demand response", "Day ahead fcast", "Current demand"),
        ("@DATETIME,TOTALDEMAND,FORECASTDEMAND", "FORECASTDEMAND", "TOTALDEMAND"),
        ("@time,windactual,windforecast,forecasterror,contractual", "windforecast", "windactual"),
    ],
)
def test_forecasts_among_what_is_computed_from_them(headers, forecast, actual):
    found = roles(headers)
    assert (found["forecast"], found["actual"]) == (forecast, actual)


@pytest.mark.parametrize("error", [lambda miss: miss, lambda miss: -miss, abs])
def test_errors_under_any_name_are_no_forecast(read, error):
    rows = "".join(f"{n},{error(n % 5 - 2)},{80 + n},{70 + n},{78 + n + n % 5}\n" for n in range(30))
    loaded = read("time,Forecast Fark,Forecast A,Forecast B,Actual\n" + rows)
    assert loaded.forecasts == ("Forecast A", "Forecast B")


@pytest.mark.parametrize(
    "spelled", ["quantile_P10,quantile_P90", "0.1,0.9", "P10,P90", "q0.1,q0.9", "10%,90%", "quantile_10,Q90"]
)
def test_quantiles_as_libraries_name_them(read, spelled):
    loaded = read(f"timestamp,available_at,load,mean,{spelled}\n2024-03-02 01:00,2024-03-01 10:00,5,4,3,6\n")
    row = loaded.frame.row(0, named=True)
    assert (row.pop("time").day, row.pop("issued").day) == (2, 1)
    assert row == {"forecast": 4, "actual": 5, "forecast_p10": 3, "forecast_p90": 6}


@pytest.mark.parametrize("others", ["P10,P25", "Q1,Q2,Q3,Q4", "quantile_5,quantile_95,$status"])
def test_what_only_resembles_a_models_quantiles(others):
    assert "quantiles" not in roles(f"@time,forecast,actual,{others}")
