package web

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

const weatherDescription = "Get the current weather at a place, from Open-Meteo, in °C and km/h. " +
	"The result names the place that was matched: check that it is the one meant."

const (
	geocodingURL = "https://geocoding-api.open-meteo.com/v1/search"
	forecastURL  = "https://api.open-meteo.com/v1/forecast"
)

type weatherInput struct {
	Location string `json:"location" jsonschema:"A place, with its region or country after a comma if needed: Berlin, or Paris, Texas."`
}

type weatherOutput struct {
	Location    string  `json:"location"`
	Temperature float64 `json:"temperature"`
	Conditions  string  `json:"conditions"`
	// Humidity and WindSpeed are null when the service has no value.
	Humidity  *float64 `json:"humidity"`
	WindSpeed *float64 `json:"wind_speed"`
	Units     units    `json:"units"`
}

type units struct {
	Temperature string `json:"temperature"`
	Humidity    string `json:"humidity"`
	WindSpeed   string `json:"wind_speed"`
}

type meteo struct{ geocoding, forecast endpoint }

func (m meteo) weather(ctx context.Context, call *scope.Call, in weatherInput) (*weatherOutput, error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	p, err := m.locate(ctx, call, in.Location)
	if err != nil {
		return nil, err
	}
	var forecast struct {
		Current struct {
			Temperature *float64 `json:"temperature_2m"`
			Humidity    *float64 `json:"relative_humidity_2m"`
			WindSpeed   *float64 `json:"wind_speed_10m"`
			Code        *float64 `json:"weather_code"`
		}
	}
	err = askMeteo(ctx, call, m.forecast, url.Values{
		"latitude":  {strconv.FormatFloat(*p.Latitude, 'f', -1, 64)},
		"longitude": {strconv.FormatFloat(*p.Longitude, 'f', -1, 64)},
		"current":   {"temperature_2m,relative_humidity_2m,wind_speed_10m,weather_code"},
		// The configured URL must not change the units behind the labels.
		"temperature_unit": nil, "wind_speed_unit": nil,
	}, &forecast)
	if err != nil {
		return nil, err
	}
	now := forecast.Current
	if now.Temperature == nil {
		return nil, m.forecast.malformed("has no current temperature")
	}
	out := &weatherOutput{
		Location:    p.String(),
		Temperature: *now.Temperature,
		Conditions:  "Unknown",
		Humidity:    now.Humidity,
		WindSpeed:   now.WindSpeed,
		Units:       units{"°C", "%", "km/h"},
	}
	if now.Code != nil {
		out.Conditions = cmp.Or(conditions[int(*now.Code)], fmt.Sprintf("Unknown (WMO code %d)", int(*now.Code)))
	}
	return out, nil
}

func askMeteo(ctx context.Context, call *scope.Call, e endpoint, parameters url.Values, into any) error {
	r, err := e.get(ctx, call, parameters, nil)
	if err != nil {
		return err
	}
	if r.status == http.StatusOK {
		return e.decode(r, into)
	}
	var body struct{ Reason string }
	_ = json.Unmarshal(r.body, &body) // A proxy's error page still has a status to report.
	refused := e.refused(r.status, conceal(body.Reason, e.url.Query().Get("apikey")))
	if r.status == http.StatusTooManyRequests {
		refused.Code = tool.LimitExceeded
		return refused.WithHint("try again later, or set %s to a paid plan's URL", e.setting)
	}
	return refused
}

// conditions words the WMO weather codes that Open-Meteo uses.
var conditions = map[int]string{
	0: "Clear sky", 1: "Mainly clear", 2: "Partly cloudy", 3: "Overcast",
	45: "Fog", 48: "Depositing rime fog",
	51: "Light drizzle", 53: "Moderate drizzle", 55: "Dense drizzle",
	56: "Light freezing drizzle", 57: "Dense freezing drizzle",
	61: "Slight rain", 63: "Moderate rain", 65: "Heavy rain",
	66: "Light freezing rain", 67: "Heavy freezing rain",
	71: "Slight snow", 73: "Moderate snow", 75: "Heavy snow", 77: "Snow grains",
	80: "Slight rain showers", 81: "Moderate rain showers", 82: "Violent rain showers",
	85: "Slight snow showers", 86: "Heavy snow showers",
	95: "Thunderstorm", 96: "Thunderstorm with slight hail", 99: "Thunderstorm with heavy hail",
}

// Render gives one line, then the credit that the data's licence asks for.
func (o *weatherOutput) Render() string {
	text := fmt.Sprintf("%s: %s, %g %s", o.Location, o.Conditions, o.Temperature, o.Units.Temperature)
	if o.Humidity != nil {
		text += fmt.Sprintf(", humidity %g%s", *o.Humidity, o.Units.Humidity)
	}
	if o.WindSpeed != nil {
		text += fmt.Sprintf(", wind %g %s", *o.WindSpeed, o.Units.WindSpeed)
	}
	return text + "\n[weather data by Open-Meteo.com, CC BY 4.0]\n"
}
