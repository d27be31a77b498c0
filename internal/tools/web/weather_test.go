package web

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/mitten/mitten/tool"
)

func geocoder(w http.ResponseWriter, r *http.Request) {
	places := []string{
		`{"name":"Paris","latitude":48.85,"longitude":2.35,"country":"France","country_code":"FR"}`,
		`{"name":"Paris","latitude":33.66,"longitude":-95.55,"country":"United States","country_code":"US","admin1":"Texas"}`,
	}
	if count, _ := strconv.Atoi(r.FormValue("count")); r.FormValue("name") == "Paris" {
		fmt.Fprintf(w, `{"results":[%s]}`, strings.Join(places[:min(count, len(places))], ","))
		return
	}
	fmt.Fprint(w, `{"generationtime_ms":0.1}`)
}

// forecaster reports the longitude as the temperature.
func forecaster(w http.ResponseWriter, r *http.Request) {
	if r.FormValue("current") != "temperature_2m,relative_humidity_2m,wind_speed_10m,weather_code" ||
		r.FormValue("latitude") == "" || r.FormValue("apikey") != "canary" || r.Form.Has("temperature_unit") {
		http.Error(w, `{"error":true,"reason":"bad parameters"}`, http.StatusBadRequest)
		return
	}
	fmt.Fprintf(w, `{"current":{"temperature_2m":%s,"relative_humidity_2m":80,"wind_speed_10m":0,"weather_code":61}}`, r.FormValue("longitude"))
}

func (w *world) meteo(forecast http.HandlerFunc) meteo {
	return meteo{w.endpoint(w.serve("geo.test", geocoder)), w.endpoint(w.serve("meteo.test", forecast) + "?apikey=canary&temperature_unit=fahrenheit")}
}

func TestWeather(t *testing.T) {
	w := newWorld(t)
	m := w.meteo(forecaster)
	ctx, call := t.Context(), w.session()
	out, err := m.weather(ctx, call, weatherInput{"Paris"})
	if err != nil {
		t.Fatal(err)
	}
	wantJSON(t, out, `{"location":"Paris, France","temperature":2.35,"conditions":"Slight rain","humidity":80,"wind_speed":0,`+
		`"units":{"temperature":"°C","humidity":"%","wind_speed":"km/h"}}`)
	wantWords(t, out.Render(), "Paris, France: Slight rain, 2.35 °C, humidity 80%, wind 0 km/h\n", "Open-Meteo.com")

	for location, want := range map[string]float64{
		"Paris, France": 2.35, " Paris ,fr,": 2.35, "Paris, Texas": -95.55, "Paris, TX, U.S.A.": -95.55, "Paris, the United States": -95.55,
	} {
		if out, err := m.weather(ctx, call, weatherInput{location}); err != nil || out.Temperature != want {
			t.Errorf("%s: got %+v, %v", location, out, err)
		}
	}
	_, err = m.weather(ctx, call, weatherInput{"Nowhere"})
	wantError(t, err, tool.NotFound, "Nowhere")
	_, err = m.weather(ctx, call, weatherInput{"Paris, Texas, France"})
	wantError(t, err, tool.NotFound, "Paris, France; Paris, Texas, United States")
	_, err = m.weather(ctx, call, weatherInput{" , "})
	wantError(t, err, tool.InvalidArguments)
}

func TestWeatherFailures(t *testing.T) {
	for _, c := range []struct {
		forecast http.HandlerFunc
		code     tool.Code
		words    string
	}{
		{answer(400, `{"error":true,"reason":"bad key canary"}`), tool.Failed, "400: bad key [redacted]"},
		{answer(429, `{"error":true,"reason":"Daily limit exceeded"}`), tool.LimitExceeded, "Daily limit"},
		{answer(200, `{"current":{"temperature_2m":null}}`), tool.Failed, "no current temperature"},
		{answer(200, `{"current":[]}`), tool.Failed, "expected JSON"},
		{func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, tool.Failed, "meteo.test"},
	} {
		w := newWorld(t)
		m := w.meteo(c.forecast)
		if _, err := m.weather(t.Context(), w.session(), weatherInput{"Paris"}); strings.Contains(wantError(t, err, c.code, c.words), "canary") {
			t.Errorf("the key is in %v", err)
		}
	}
}

func TestMissingValuesAreNotZero(t *testing.T) {
	w := newWorld(t)
	m := w.meteo(answer(200, `{"current":{"temperature_2m":0,"weather_code":42}}`))
	out, err := m.weather(t.Context(), w.session(), weatherInput{"Paris"})
	if err != nil {
		t.Fatal(err)
	}
	wantWords(t, out.Render(), "Unknown (WMO code 42), 0 °C\n")
}
