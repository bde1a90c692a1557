package inspect

import (
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/recover/fieldpath"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// fieldWalker finds a pattern in the fields of one object after another. It is for one goroutine.
type fieldWalker struct {
	pattern *Pattern
	// verdicts caches where the regular expression matches short texts, as every pod repeats the same ones.
	verdicts map[string]int

	key     string
	secret  bool
	trail   []waypoint
	matches []Match
}

// waypoint is a field's name or, if list is set, an item.
type waypoint struct {
	name     string
	list     *list
	position int
}

// list is a list that is being walked. Its items get their labels only once something in it matches.
type list struct {
	// texts gives what each item has in a field of that name, or "".
	texts  func(name string) []string
	labels []string
}

// label names an item as diff would: by a field in which all the items differ, or else by its position.
func (l *list) label(position int) string {
	for i := 0; l.labels == nil && i < len(fieldpath.LabelFields); i++ {
		name := fieldpath.LabelFields[i]
		texts := l.texts(name)
		if !slices.Contains(texts, "") && len(slices.Compact(slices.Sorted(slices.Values(texts)))) == len(texts) {
			for _, text := range texts {
				l.labels = append(l.labels, name+"="+text)
			}
		}
	}
	if len(l.labels) == 0 {
		l.labels = []string{}
		return strconv.Itoa(position)
	}
	return l.labels[position]
}

func newFieldWalker(pattern *Pattern) *fieldWalker {
	return &fieldWalker{pattern: pattern, verdicts: map[string]int{}}
}

func (w *fieldWalker) search(o served.Object, showSecrets bool) ([]Match, error) {
	w.key = o.Stored.Key
	w.secret = o.IsSecret() && !showSecrets
	w.matches = nil
	if schema := schemaOfKind(o.Value); schema != nil {
		w.walkTree(map[string]any{"apiVersion": o.Value.APIVersion, "kind": o.Value.Kind}, false)
		w.walkMessage(o.Value.Body(), schema)
	} else if tree, _, err := treeOf(o); err == nil {
		w.walkTree(tree, true)
	} else {
		return nil, err
	}
	slices.SortFunc(w.matches, func(a, b Match) int { return strings.Compare(a.Path, b.Path) })
	return w.matches, nil
}

func (w *fieldWalker) enter(at waypoint) { w.trail = append(w.trail, at) }
func (w *fieldWalker) leave()            { w.trail = w.trail[:len(w.trail)-1] }

// walkTree goes through decoded JSON. withNames searches the names of its fields too.
func (w *fieldWalker) walkTree(node any, withNames bool) {
	switch node := node.(type) {
	case string:
		w.look([]byte(node))
	case int64:
		w.lookAtNumber(node)
	case float64:
		w.look(strconv.AppendFloat(nil, node, 'f', -1, 64))
	case []any:
		items := &list{texts: func(name string) []string {
			texts := make([]string, len(node))
			for i, item := range node {
				fields, _ := item.(map[string]any)
				texts[i], _ = fields[name].(string)
			}
			return texts
		}}
		for i, item := range node {
			w.enter(waypoint{list: items, position: i})
			w.walkTree(item, withNames)
			w.leave()
		}
	case map[string]any:
		for name, field := range node {
			found := len(w.matches)
			w.enter(waypoint{name: name})
			w.walkTree(field, withNames)
			if withNames && len(w.matches) == found {
				text, _ := field.(string)
				w.lookAtName([]byte(name), []byte(text))
			}
			w.leave()
		}
	}
}

func (w *fieldWalker) look(text []byte) {
	if at := w.index(text); at >= 0 {
		if path := w.path(); !w.secret || !IsSecretValue(path) {
			w.matches = append(w.matches, Match{Key: w.key, Path: path.String(), Value: excerpt(text, at)})
		}
	}
}

func (w *fieldWalker) lookAtNumber(number int64) {
	if w.pattern.mayBeEncoded {
		w.look(strconv.AppendInt(nil, number, 10))
	}
}

// lookAtName is for a name that someone chose, such as a label or the key of a ConfigMap.
func (w *fieldWalker) lookAtName(name, value []byte) {
	if w.index(name) < 0 {
		return
	}
	path := w.path()
	if w.secret && IsSecretValue(path) {
		value = []byte(served.Hidden)
	}
	w.matches = append(w.matches, Match{Key: w.key, Path: path.String(), Value: excerpt(value, 0)})
}

func (w *fieldWalker) index(text []byte) int {
	const longest, most = 256, 1 << 14
	switch {
	case !w.pattern.required.isIn(text):
		return -1
	case w.pattern.expression == nil || len(text) > longest:
		return w.pattern.index(text)
	}
	at, known := w.verdicts[string(text)]
	if !known {
		if len(w.verdicts) == most {
			clear(w.verdicts)
		}
		at = w.pattern.index(text)
		w.verdicts[string(text)] = at
	}
	return at
}

func (w *fieldWalker) path() fieldpath.Path {
	path := make(fieldpath.Path, len(w.trail))
	for i, at := range w.trail {
		path[i].Name = at.name
		if at.list != nil {
			path[i].Item = at.list.label(at.position)
		}
	}
	return path
}
