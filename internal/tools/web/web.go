// Package web provides http:fetch, web:search and weather:get. They speak HTTP
// from the supervisor, and reach only what the session's gateway allows.
package web

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/session/scope"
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
}

// Tools returns the three tools. What they need of a policy decides only whether they are
// advertised: the session's gateway checks each request.
func Tools(options Options) []tool.Tool {
	fetchTool := tool.New("http:fetch", fetchDescription, scope.Handler(fetch))
	fetchTool.OwnOutputLimit = true
	fetchTool.Needs = func(p policy.Policy) string {
		if p.Network.IsNone() {
			return "the policy allows no network: allow hosts with --net HOST, or under policy.network"
		}
		return ""
	}

	b := brave{key: strings.TrimSpace(options.BraveKey), sleep: sleep}
	var faults []string
	if b.key == "" {
		faults = append(faults, "there is no Brave Search key: set BRAVE_API_KEY")
	} else if !httpguts.ValidHeaderFieldValue(b.key) {
		faults = append(faults, "BRAVE_API_KEY holds a control character: set it to the key alone")
	}
	b.endpoint, faults = readEndpoint("web.search_url", cmp.Or(options.SearchURL, braveURL), faults)
	searchTool := tool.New("web:search", searchDescription, scope.Handler(b.search))
	searchTool.ReadOnly, searchTool.Needs = true, needs(faults, b.endpoint)

	var m meteo
	m.geocoding, faults = readEndpoint("web.geocoding_url", cmp.Or(options.GeocodingURL, geocodingURL), nil)
	m.forecast, faults = readEndpoint("web.forecast_url", cmp.Or(options.ForecastURL, forecastURL), faults)
	weatherTool := tool.New("weather:get", weatherDescription, scope.Handler(m.weather))
	weatherTool.ReadOnly, weatherTool.Needs = true, needs(faults, m.geocoding, m.forecast)

	return []tool.Tool{fetchTool, searchTool, weatherTool}
}

// readEndpoint reads a service's URL, or appends to faults why it cannot be used.
func readEndpoint(setting, text string, faults []string) (endpoint, []string) {
	u, err := parseURL(text)
	if err != nil {
		return endpoint{}, append(faults, fmt.Sprintf("%s is unusable: %v", setting, err))
	}
	return endpoint{url: *u, setting: setting}, faults
}

// needs adds to a tool's faults each service that a policy does not allow.
func needs(faults []string, services ...endpoint) func(policy.Policy) string {
	return func(p policy.Policy) string {
		all := slices.Clone(faults)
		for _, e := range services {
			if fault := refusal(p, &e.url); e.setting != "" && fault != "" {
				all = append(all, fault)
			}
		}
		return strings.Join(slices.Compact(all), "; ")
	}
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
func refusal(p policy.Policy, u *url.URL) string {
	g, err := gateway.New(gateway.Options{Network: p.Network, Hosts: p.Hosts})
	if err != nil {
		return err.Error()
	}
	defer g.Close()
	if refusal := g.Check(gateway.Target{Host: u.Hostname(), Port: port(u)}); refusal != nil {
		return fmt.Sprintf("the policy does not allow %s: %s", refusal.Target, refusal.Hint)
	}
	return ""
}
