package view

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// Offers gives the commands for what may belong to the same accident as an undelete, grouped by why each was left.
func Offers(out *terminal.Terminal, offers []plan.Offer, invocation Invocation) {
	var reasons []string
	byReason := map[string][]plan.Offer{}
	for _, offer := range offers {
		if byReason[offer.Why] == nil {
			reasons = append(reasons, offer.Why)
		}
		byReason[offer.Why] = append(byReason[offer.Why], offer)
	}
	for _, why := range reasons {
		group := byReason[why]
		out.Sayf("Left alone, as %s. If that was part of the accident:", why)
		for _, offer := range group[:min(len(group), shownRemarks)] {
			out.SayCommand("  ", invocation.ChangeCommand(slices.Concat(offer.Words, []string{"--reason", "deleted by mistake"})...))
		}
		if len(group) > shownRemarks {
			out.Sayf("  and %d more, which --dry-run -o json lists", len(group)-shownRemarks)
		}
	}
}

// DescribeChoices gives a line for each of several deletions, with the flag that chooses it.
func DescribeChoices(choices []timeline.Choice) string {
	var lines []string
	for _, choice := range choices {
		line := fmt.Sprintf("--revision %d: the one deleted %s", choice.Revision, describeTimeInProse(choice.Began))
		if choice.Began.Time().IsZero() {
			line = fmt.Sprintf("--revision %d: the one deleted at revision %d", choice.Revision, choice.Revision+1)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}
