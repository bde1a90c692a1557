package view

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Without --all, the tree of a forecast has this many objects on a level, and this many levels.
const shownDepartures, shownDepth = 20, 10

func effectTexts(effects []forecast.Effect) (texts []string) {
	for _, effect := range effects {
		texts = append(texts, effect.Text)
	}
	return texts
}

// Forecast is what a plain kubectl delete of one object would do.
type Forecast struct {
	Index    *cluster.Index
	Key      string
	Forecast *forecast.Forecast
	Caveats  []string
	// All cuts no list.
	All bool
}

// PrintJSON prints the effects.
func (f Forecast) PrintJSON(out *terminal.Terminal) {
	out.PrintJSON(struct {
		Key     string            `json:"key"`
		Effects []forecast.Effect `json:"effects"`
		Caveats []string          `json:"caveats"`
	}{f.Key, f.Forecast.Effects(), f.Caveats})
}

// Print draws each object that goes under the one that takes it along.
func (f Forecast) Print(out *terminal.Terminal) {
	out.PrintWrappedAs(terminal.Heading, "", "", "If kubectl deleted "+f.Index.Name(f.Key)+":")
	out.Printf("")
	taken := map[*cluster.Object][]forecast.Departure{}
	for _, d := range f.Forecast.Departures {
		taken[d.Cause] = append(taken[d.Cause], d)
	}
	for _, d := range taken[nil] {
		f.tree(taken, d, 0).print(out, "", "")
	}
	out.PrintListAs(terminal.Danger, "Data", cutUnlessAll(effectTexts(f.Forecast.Losses()), f.All))
	out.PrintList("Also", cutUnlessAll(effectTexts(f.Forecast.Remarks()), f.All))
	out.Printf("")
	printCaveats(out, f.Caveats)
	out.Printf("This is a forecast: nothing was changed.")
}

func (f Forecast) tree(taken map[*cluster.Object][]forecast.Departure, d forecast.Departure, depth int) treeNode {
	verdict := "goes"
	if d.Later {
		verdict = "goes later"
	}
	node := treeNode{text: fmt.Sprintf("%s %s: %s", f.Index.Name(d.Object.Key), verdict, d.Why())}
	followers := slices.DeleteFunc(slices.Clone(taken[d.Object]), func(next forecast.Departure) bool {
		return !f.All && next.Object.Resource == registry.Events
	})
	shown := shownOf(len(followers), shownDepartures, f.All)
	if depth == shownDepth && !f.All {
		shown = 0
	}
	for _, next := range followers[:shown] {
		node.children = append(node.children, f.tree(taken, next, depth+1))
	}
	if events := len(taken[d.Object]) - len(followers); events > 0 {
		node.children = append(node.children, treeNode{text: "and " + amount.Count(events, "Event")})
	}
	if shown < len(followers) {
		node.more = moreWithAll(len(followers) - shown)
	}
	return node
}
