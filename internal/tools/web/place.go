package web

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

const maxLocation = 200

type place struct {
	Name, Country       string
	CountryCode         string `json:"country_code"`
	Region              string `json:"admin1"`
	District            string `json:"admin2"`
	Latitude, Longitude *float64
}

func (p place) String() string {
	parts := slices.Compact([]string{p.Name, p.Region, p.Country})
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

// locate finds the best match for "City" or "City, Region, Country". The
// service is asked for the name alone, and the rest picks among its answers.
func (m meteo) locate(ctx context.Context, call *scope.Call, location string) (place, error) {
	var parts []string
	for part := range strings.SplitSeq(location, ",") {
		if part = strings.TrimSpace(part); part != "" {
			parts = append(parts, part)
		}
	}
	if len(parts) == 0 || utf8.RuneCountInString(location) > maxLocation {
		return place{}, invalid("location must have 1 to %d characters", maxLocation).WithHint(`give a place, such as "Paris, France"`)
	}
	name, areas, count := parts[0], parts[1:], "1"
	if len(areas) > 0 {
		count = "100"
	}
	var found struct{ Results []place }
	if err := askMeteo(ctx, call, m.geocoding, url.Values{"name": {name}, "count": {count}}, &found); err != nil {
		return place{}, err
	}
	var others []string
	for _, p := range found.Results {
		if p.Latitude == nil || p.Longitude == nil {
			return place{}, m.geocoding.malformed("has a place with no coordinates")
		}
		if !slices.ContainsFunc(areas, func(area string) bool { return !p.in(area) }) {
			return p, nil
		}
		if len(others) < 5 && !slices.Contains(others, p.String()) {
			others = append(others, p.String())
		}
	}
	err := tool.Errorf(tool.NotFound, "no place matches %q", location)
	if len(others) > 0 {
		return place{}, err.WithHint("places of that name: %s", strings.Join(others, "; "))
	}
	return place{}, err.WithHint("check the spelling, or name a larger town nearby; a country goes after a comma")
}

// in reports whether area names p's country, region or district.
func (p place) in(area string) bool {
	area = areaKey(area)
	return slices.ContainsFunc([]string{p.Country, p.CountryCode, p.Region, p.District}, func(name string) bool {
		return name != "" && (areaKey(name) == area || strings.Contains(shortNames, " "+area+"="+areaKey(name)+" "))
	})
}

func areaKey(name string) string {
	return strings.NewReplacer(".", "", " ", "", "-", "").Replace(strings.TrimPrefix(strings.ToLower(name), "the "))
}

// shortNames holds common names that the service does not use: those of a few
// countries, and the postal codes of the states of the US.
const shortNames = " usa=unitedstates us=unitedstates unitedstatesofamerica=unitedstates uk=unitedkingdom" +
	" greatbritain=unitedkingdom uae=unitedarabemirates holland=netherlands czechrepublic=czechia turkey=tr korea=southkorea" +
	" al=alabama ak=alaska az=arizona ar=arkansas ca=california co=colorado ct=connecticut de=delaware" +
	" dc=districtofcolumbia dc=washingtondc fl=florida ga=georgia hi=hawaii id=idaho il=illinois in=indiana ia=iowa" +
	" ks=kansas ky=kentucky la=louisiana me=maine md=maryland ma=massachusetts mi=michigan mn=minnesota" +
	" ms=mississippi mo=missouri mt=montana ne=nebraska nv=nevada nh=newhampshire nj=newjersey nm=newmexico" +
	" ny=newyork nc=northcarolina nd=northdakota oh=ohio ok=oklahoma or=oregon pa=pennsylvania ri=rhodeisland" +
	" sc=southcarolina sd=southdakota tn=tennessee tx=texas ut=utah vt=vermont va=virginia wa=washington" +
	" wv=westvirginia wi=wisconsin wy=wyoming "
