// Package web provides http:fetch, web:search and weather:get. They speak HTTP
// from the supervisor, and reach only what the session's gateway allows.
package web

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// Options is the web block of the config, with what decides whether each tool
// can work.
type Options struct {
	// SearchURL, GeocodingURL and ForecastURL are whole URLs, and keep any
	// query they have. Empty ones stand for Brave's and Open-Meteo's.
	SearchURL    string
	GeocodingURL string
	ForecastURL  string
	// BraveKey is the value of BRAVE_API_KEY.
	BraveKey string
	// Network and Hosts are the policy's. They only decide which tools are
	// advertised: the session's gateway checks each request.
	Network policy.Network
	Hosts   map[string]string
}

// Tools returns the three tools. Those that cannot work are marked unavailable.
func Tools(options Options) []tool.Tool {
	fetchTool := tool.New("http:fetch", fetchDescription, fetch)
	fetchTool.OwnOutputLimit = true
	if options.Network.IsNone() {
		fetchTool.Unavailable = "the policy allows no network: allow hosts with --net HOST, or under policy.network"
	}

	b := brave{key: strings.TrimSpace(options.BraveKey), sleep: sleep}
	var faults []string
	if b.key == "" {
		faults = append(faults, "there is no Brave Search key: set BRAVE_API_KEY")
	} else if !validHeaderValue(b.key) {
		faults = append(faults, "BRAVE_API_KEY holds a control character: set it to the key alone")
	}
	b.endpoint, faults = options.endpoint("web.search_url", cmp.Or(options.SearchURL, braveURL), faults)
	searchTool := tool.New("web:search", searchDescription, b.search)
	searchTool.ReadOnly, searchTool.Unavailable = true, strings.Join(faults, "; ")

	var m meteo
	m.geocoding, faults = options.endpoint("web.geocoding_url", cmp.Or(options.GeocodingURL, geocodingURL), nil)
	m.forecast, faults = options.endpoint("web.forecast_url", cmp.Or(options.ForecastURL, forecastURL), faults)
	weatherTool := tool.New("weather:get", weatherDescription, m.weather)
	weatherTool.ReadOnly, weatherTool.Unavailable = true, strings.Join(faults, "; ")

	return []tool.Tool{fetchTool, searchTool, weatherTool}
}

// endpoint reads a service's URL, and appends to faults why it cannot be used.
func (o Options) endpoint(setting, text string, faults []string) (endpoint, []string) {
	u, err := parseURL(text)
	if err != nil {
		return endpoint{}, append(faults, fmt.Sprintf("%s is unusable: %v", setting, err))
	}
	if fault := o.refusal(u); fault != "" && (len(faults) == 0 || faults[len(faults)-1] != fault) {
		faults = append(faults, fault)
	}
	return endpoint{url: *u, setting: setting}, faults
}

func port(u *url.URL) int {
	if n, err := strconv.Atoi(u.Port()); err == nil {
		return n
	}
	if u.Scheme == "https" {
		return 443
	}
	return 80
}

func invalid(format string, args ...any) *tool.Error {
	return tool.Errorf(tool.InvalidArguments, format, args...)
}

// refusal says why the policy does not allow u, or nothing.
func (o Options) refusal(u *url.URL) string {
	g, err := gateway.New(gateway.Options{Network: o.Network, Hosts: o.Hosts})
	if err != nil {
		return err.Error()
	}
	defer g.Close()
	if refusal := g.Check(gateway.Target{Host: u.Hostname(), Port: port(u)}); refusal != nil {
		return fmt.Sprintf("the policy does not allow %s: %s", refusal.Target, refusal.Hint)
	}
	return ""
}
