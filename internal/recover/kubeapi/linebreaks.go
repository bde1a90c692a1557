package kubeapi

import (
	"bytes"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
)

// kubectl's describers print most fields as they are, so a line break in a name or a message would pass for a line of
// their own. While they run, each character that their tab writer obeys has a stand-in, which Unicode keeps for such private use.
var (
	toStandIns   = strings.NewReplacer("\n", "\ufdd0", "\t", "\ufdd1", "\v", "\ufdd2", "\f", "\ufdd3")
	fromStandIns = strings.NewReplacer("\ufdd0", "\n", "\ufdd1", "\t", "\ufdd2", "\v", "\ufdd3", "\f")
	spellOut     = strings.NewReplacer("\ufdd0", `\n`, "\ufdd1", `\t`, "\ufdd2", `\v`, "\ufdd3", `\f`)
	// inTexts is toStandIns for a field that is meant to have several lines: it keeps line feeds and tabs.
	inTexts = strings.NewReplacer("\v", "\ufdd2", "\f", "\ufdd3")
)

// withoutStandIns restores the real characters in a describer's request, which may be built from a name that has stand-ins.
func withoutStandIns(u url.URL) *url.URL {
	query := u.Query()
	for _, values := range query {
		for i, value := range values {
			values[i] = fromStandIns.Replace(value)
		}
	}
	u.Path = fromStandIns.Replace(u.Path)
	u.RawPath = ""
	u.RawQuery = query.Encode()
	return &u
}

// withStandIns puts stand-ins into a reply. typed is set for a kind's own describer, which lays out more fields line by line than the generic one.
func withStandIns(reply []byte, typed bool) ([]byte, error) {
	decoder := json.NewDecoder(bytes.NewReader(reply))
	decoder.UseNumber()
	var tree any
	if err := decoder.Decode(&tree); err != nil {
		return nil, err
	}
	return json.Marshal(standIn(tree, nil, typed))
}

func standIn(value any, path []string, typed bool) any {
	switch value := value.(type) {
	case string:
		if hasLines(path, typed) {
			return inTexts.Replace(value)
		} else if len(path) > 0 && path[len(path)-1] == "message" {
			value = strings.TrimRight(value, "\n")
		}
		return toStandIns.Replace(value)
	case []any:
		for i, item := range value {
			value[i] = standIn(item, path, typed)
		}
	case map[string]any:
		fields := make(map[string]any, len(value))
		for name, field := range value {
			fields[toStandIns.Replace(name)] = standIn(field, append(path, name), typed)
		}
		return fields
	}
	return value
}

// hasLines is true of what a describer indents line by line, and of a ConfigMap's files, which it prints under a rule.
func hasLines(path []string, typed bool) bool {
	n := len(path)
	switch {
	case n == 3 && slices.Equal(path[:2], []string{"metadata", "annotations"}):
		return true
	case !typed || n < 2:
		return false
	}
	return path[0] == "data" || path[n-1] == "command" || path[n-1] == "args" || (path[n-2] == "env" && path[n-1] == "value")
}
