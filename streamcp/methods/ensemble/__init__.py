"""More than one number in: rival forecasts and a model's own quantiles, for `auto`. See docs/rivals.md."""
