package main

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
	"github.com/etcdrescue/etcdrescue/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

// Without --all, the tree of a forecast has this many objects on a level, and this many levels.
const shownDepartures, shownDepth = 20, 10

// explainDeletion shows the forecast of a plain kubectl delete.
func (s *session) explainDeletion(index *cluster.Index, key string) error {
	o := index.Get(key)
	switch {
	case o == nil:
		return s.nothingToExplain(index, key)
	case !o.IsAPIObject() || o.Misfiled != nil || o.Is(cluster.Unreadable) || o.Is(cluster.Foreign):
		return withCommand(fmt.Errorf("kubectl cannot delete %s, as the API server cannot read it as that object", key),
			"to see what removing it from etcd would do, run", s.lookInvocation()+" "+shell.Join("delete", key, "--dry-run"))
	}
	f := forecast.New(index).Run(forecast.Change{Requests: []forecast.Request{{Verb: forecast.Delete, Object: o}}})
	caveats := diagnose.Caveats(index)
	if s.wantsJSON() {
		return s.printJSON(struct {
			Key     string            `json:"key"`
			Effects []forecast.Effect `json:"effects"`
			Caveats []string          `json:"caveats"`
		}{key, f.Effects(), caveats})
	}
	s.printWrappedAs(toneHeading, "", "", "If kubectl deleted "+index.Name(key)+":")
	s.printf("")
	tree := departureTree{s, index, map[*cluster.Object][]forecast.Departure{}}
	for _, d := range f.Departures {
		tree.taken[d.Cause] = append(tree.taken[d.Cause], d)
	}
	for _, d := range tree.taken[nil] {
		tree.print(d, "", "", 0)
	}
	s.printListAs(toneDanger, "Data", s.cutUnlessAll(effectTexts(f.Losses())))
	s.printList("Also", s.cutUnlessAll(effectTexts(f.Remarks())))
	s.printf("")
	s.printCaveats(caveats)
	s.printf("This is a forecast: nothing was changed.")
	return nil
}

func effectTexts(effects []forecast.Effect) (texts []string) {
	for _, effect := range effects {
		texts = append(texts, effect.Text)
	}
	return texts
}

// departureTree draws each object that goes under the one that takes it along.
type departureTree struct {
	*session
	index *cluster.Index
	taken map[*cluster.Object][]forecast.Departure
}

func (t departureTree) print(d forecast.Departure, lead, indent string, depth int) {
	verdict := "goes"
	if d.Later {
		verdict = "goes later"
	}
	taken := t.taken[d.Object]
	t.printWrapped(lead, indent+branchOf(len(taken)), fmt.Sprintf("%s %s: %s", t.index.Name(d.Object.Key), verdict, d.Why()))
	for i, next := range taken {
		switch {
		case i == t.shownOf(len(taken), shownDepartures) || (depth == shownDepth && !t.Bool("all")):
			t.printf("%s└─ and %d more, which --all lists", indent, len(taken)-i)
			return
		case i == len(taken)-1:
			t.print(next, indent+"└─ ", indent+"   ", depth+1)
		default:
			t.print(next, indent+"├─ ", indent+"│  ", depth+1)
		}
	}
}
