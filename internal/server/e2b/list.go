package e2b

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
)

const maxPage = 100

func (a *API) list(w http.ResponseWriter, r *http.Request) (any, error) {
	query, err := queryOf(r, "metadata", "state", "template", "startedAfter", "order", "limit", "nextToken")
	if err != nil {
		return nil, err
	}
	wanted, err := filterOf(query)
	if err != nil {
		return nil, err
	}
	all, err := a.host.Records(r.Context())
	if err != nil {
		return nil, err
	}
	var matching []record
	for _, s := range all {
		if found, err := recordOf(s); err == nil && wanted(found) {
			matching = append(matching, found)
		}
	}
	matching, err = page(w, query, matching, func(r record) (time.Time, string) { return r.Created, r.ID })
	list := []description{}
	for _, found := range matching {
		list = append(list, a.describe(r, found))
	}
	return list, err
}

// queryOf refuses a parameter that would be ignored.
func queryOf(r *http.Request, known ...string) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, status(connect.CodeInvalidArgument, "the query is malformed: %.200s", err)
	}
	for name := range query {
		if !slices.Contains(known, name) {
			return nil, unsupported("the parameter %.80q", name)
		}
	}
	return query, nil
}

func filterOf(query url.Values) (func(record) bool, error) {
	pairs, err := url.ParseQuery(query.Get("metadata"))
	metadata := map[string]string{}
	for key := range pairs { // the SDKs have escaped each once more
		plainKey, keyErr := url.PathUnescape(key)
		value, valueErr := url.PathUnescape(pairs.Get(key))
		metadata[plainKey], err = value, cmp.Or(err, keyErr, valueErr)
	}
	if err != nil {
		return nil, status(connect.CodeInvalidArgument, "metadata is malformed: %.200s", err)
	}
	var after time.Time
	if text := query.Get("startedAfter"); text != "" && after.UnmarshalText([]byte(text)) != nil {
		return nil, status(connect.CodeInvalidArgument, "startedAfter is not a time as in RFC 3339")
	}
	states := strings.Split(cmp.Or(strings.Join(query["state"], ","), "running,paused"), ",")
	if slices.ContainsFunc(states, func(state string) bool { return state != "running" && state != "paused" }) {
		return nil, status(connect.CodeInvalidArgument, "a state is running or paused")
	}
	return func(r record) bool {
		for key, want := range metadata {
			if value, has := r.Labels[key]; !has || value != want {
				return false
			}
		}
		return slices.Contains(states, r.phase()) && !r.Created.Before(after) && cmp.Or(query.Get("template"), r.Template) == r.Template
	}, nil
}

// page sorts a list, newest first by default, and returns the part that the query asks for.
// Its token names a place in that order, so items may come and go between pages.
func page[T any](w http.ResponseWriter, query url.Values, list []T, keyOf func(T) (time.Time, string)) ([]T, error) {
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPage)))
	if err != nil || limit < 1 || limit > maxPage {
		return nil, status(connect.CodeInvalidArgument, "limit is a number from 1 to %d", maxPage)
	}
	sign, known := map[string]int{"": -1, "desc": -1, "asc": 1}[query.Get("order")]
	if !known {
		return nil, status(connect.CodeInvalidArgument, "order is asc or desc")
	}
	place := func(item T) string {
		created, id := keyOf(item)
		return fmt.Sprintf("%020d-%s", created.UnixNano(), id)
	}
	if last := query.Get("nextToken"); last != "" {
		if strings.Index(last, "-") != 20 {
			return nil, status(connect.CodeInvalidArgument, "nextToken is not one that this server gave")
		}
		list = slices.DeleteFunc(list, func(item T) bool { return sign*strings.Compare(place(item), last) <= 0 })
	}
	slices.SortFunc(list, func(a, b T) int { return sign * strings.Compare(place(a), place(b)) })
	if len(list) > limit {
		list = list[:limit]
		w.Header().Set("X-Next-Token", place(list[limit-1]))
	}
	return list, nil
}
