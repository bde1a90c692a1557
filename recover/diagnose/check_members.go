package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

// DatastoreKey stands for etcd as a whole in a finding, and with "/NAME" added for one member. It cannot be mistaken for a Kubernetes key, which starts with a slash.
const DatastoreKey = "etcd"

var quorumLost = Check{
	Name:    "quorum-lost",
	Subject: "`etcd`",
	When: "No member that can be reached has a leader, so nothing can be written. In `status`, also a member that takes connections and serves nobody, " +
		"as one does that started without a quorum. See [the runbook](runbooks/lost-quorum.md).",
	Lookalike: "A minority of members is down, and the rest have a leader: see `member-down`.",
	run:       (*pass).checkQuorum,
}

var memberDown = Check{
	Name:    "member-down",
	Subject: "`etcd/NAME`, or `etcd` if the members are not known",
	When: "A member does not answer, and nothing shows that the others are connected to it; or it answers, and lacks the leader that they have. For a learner that is a note. " +
		"See [the runbook](runbooks/member-will-not-start.md).",
	Lookalike: "A member that cannot be reached from here, while the metrics of all others show a connection to it, is a caveat.",
	run:       (*pass).checkMembersUp,
}

var membersDisagree = Check{
	Name:    "members-disagree",
	Subject: "`etcd/NAME` of the member that differs, or `etcd` if there is no majority to tell which one does",
	When: "Members hold different keys at one revision, or number their writes differently, or etcd has a CORRUPT alarm. " +
		"See [the runbook](runbooks/members-disagree.md).",
	Lookalike: "A member that lags is compared at a revision that it has reached. Hashes that differ while every key is alike are a note.",
	run:       (*pass).checkAgreement,
}

// shownKeys bounds the differing keys that one finding names.
const shownKeys = 20

func memberKey(name string) string { return DatastoreKey + "/" + name }

func (p *pass) members() []etcdstore.Member {
	if p.Health == nil {
		return nil
	}
	return p.Health.Members
}

func (p *pass) checkQuorum() []Finding {
	if p.silence() != nil {
		return p.checkSilentQuorum()
	}
	if !p.Status.NoQuorum {
		return nil
	}
	f := Finding{
		Key: DatastoreKey, Summary: "etcd has no leader, so nothing can be written, and the API server cannot work. Bring back a majority of its members.",
		Evidence: []string{"no member that was reached has a leader"}, BlockedBy: p.blockedByCertificates(),
		Fixes: []Fix{
			p.serviceLog("etcd", "each member that is down"),
			harmlessFix(ViaEtcd, "save what this member has", "If the others are lost for good, a new cluster is restored from this, or from a survivor that is further ahead.",
				p.Tool+" snapshot save survivor.db"),
		},
	}
	for _, m := range p.members() {
		if m.State == etcdstore.MemberReachable {
			f.Evidence = append(f.Evidence, fmt.Sprintf("%s answers, at revision %d", m.Name, m.Revision))
		} else {
			f.Evidence = append(f.Evidence, fmt.Sprintf("%s does not answer: %s", m.Name, m.Failure))
		}
		f.Evidence = append(f.Evidence, describePeers(m)...)
	}
	return []Finding{f}
}

// isOut reports whether a member is not known to take part. Silence counts: k3s and RKE2 do not show a client whom their members are connected to.
func (p *pass) isOut(m etcdstore.Member) bool {
	return m.State == etcdstore.MemberDown || m.State == etcdstore.MemberUnknown || (m.Leaderless && !p.Status.NoQuorum)
}

func (p *pass) checkMembersUp() (findings []Finding) {
	if p.silence() != nil {
		return p.checkSilentMember()
	}
	if p.Health != nil && len(p.members()) == 0 && p.Health.NotCompared != "" {
		return []Finding{{
			Key: DatastoreKey, Summary: "etcd does not list its members, so nothing shows that they run.", Evidence: []string{p.Health.NotCompared},
			Fixes: []Fix{p.serviceLog("etcd", "the machine of the member that was asked")},
		}}
	}
	spare := len(slices.DeleteFunc(p.voters(), p.isOut)) - majority(len(p.voters()))
	for _, m := range p.members() {
		if !p.isOut(m) {
			continue
		}
		f := Finding{Key: memberKey(m.Name), Fixes: []Fix{p.serviceLog("etcd", "the machine of "+m.Name)}}
		var state string
		switch {
		case m.NeverStarted:
			state, f.Evidence = "was added, and has never started", []string{"the member list has no name for it"}
		case m.Leaderless:
			state, f.Evidence = "is cut off from the others", []string{"it answers, and has no leader"}
		case m.State == etcdstore.MemberDown:
			state, f.Evidence = "is down, or cut off from the others", []string{m.Failure, "a member that answers is not connected to it"}
		default:
			state, f.Evidence = "does not answer, and nothing shows that it runs", []string{m.Failure, "the others' metrics, which would tell whether it runs, cannot be read from here"}
		}
		f.Evidence = append(f.Evidence, describePeers(m)...)
		f.Summary = "The member " + state + "."
		if m.Learner {
			f.Severity, f.Summary = Note, "The learner "+state+". It has no vote."
		} else if spare == 0 && !p.Status.NoQuorum {
			f.Summary += " One more failure would cost the quorum."
		}
		if folder := p.Health.Folder; folder != nil && p.Health.IsLocal(m) && len(folder.Broken) > 0 {
			f.Summary += " Its data folder is damaged: " + folder.Broken[0] + ". Replace it, as the runbook member-will-not-start says."
		}
		if m.NeverStarted && !p.Status.NoQuorum {
			f.Fixes = append(f.Fixes, remedy(ViaEtcd, "remove the member "+m.Name, "Only if it will never start. It holds no data.", p.etcdctl("member", "remove", m.Name)))
		}
		if p.hasStalePeerURL(m) {
			f.BlockedBy = []string{peerURLKey(m)}
		}
		findings = append(findings, f)
	}
	return findings
}

func (p *pass) checkAgreement() (findings []Finding) {
	var c etcdstore.Comparison
	if p.Health != nil {
		c = p.Health.Comparison
	}
	odd := c.Odd()
	switch {
	case len(odd) == 0 && slices.Contains(p.Status.Alarms, etcdstore.AlarmCorrupt):
		return []Finding{{
			Key: DatastoreKey, Summary: "etcd has a CORRUPT alarm, and refuses every write.", Evidence: []string{"etcd found that its members' hashes differ"},
			Fixes: []Fix{harmlessFix(ViaEtcd, "list the alarms", "Names the member that etcd blames.", "etcdctl alarm list")},
		}}
	case len(odd) > 0 && len(odd) == len(c.Compared):
		return []Finding{p.reportDisagreement(c, DatastoreKey, odd, "The members "+strings.Join(odd, ", ")+" hold different data, and no majority tells which is right.")}
	}
	for _, m := range p.members() {
		if !slices.Contains(odd, m.Name) {
			continue
		}
		f := p.reportDisagreement(c, memberKey(m.Name), []string{m.Name}, "The member holds other data than the rest, so an answer depends on which member gives it.")
		if f.Severity != Note {
			f.Fixes = append(f.Fixes, remedy(ViaEtcd, "remove the member "+m.Name, "Save its snapshot first: what only it holds is lost. It must then join again with an empty data folder, "+
				"and until it has, the cluster can lose fewer members.", p.etcdctl("member", "remove", fmt.Sprintf("%x", m.ID))))
		}
		findings = append(findings, f)
	}
	return findings
}

func (p *pass) reportDisagreement(c etcdstore.Comparison, key string, odd []string, summary string) Finding {
	f := Finding{Key: key, Summary: summary}
	for i, name := range c.Compared {
		line := fmt.Sprintf("%s was read at revision %d", name, c.Revisions[i])
		if len(c.Hashes) > 0 {
			line += fmt.Sprintf(", and has the hash %d", c.Hashes[i])
		}
		f.Evidence = append(f.Evidence, line)
	}
	keys := slices.DeleteFunc(slices.Clone(c.Keys), func(d etcdstore.Disagreement) bool { return !slices.Contains(d.Odd, odd[0]) })
	for _, d := range keys[:min(len(keys), shownKeys)] {
		f.Evidence = append(f.Evidence, "differs: "+d.Key)
	}
	switch sameRevision := slices.Min(c.Revisions) == slices.Max(c.Revisions); {
	case len(keys) > 0:
		f.Summary += fmt.Sprintf(" It concerns %s, such as %s.", amount.Count(len(keys), "key"), keys[0].Key)
	case sameRevision:
		f.Severity, f.Summary = Note, "The members' hashes differ, but every key is alike: only their history differs, until it is compacted."
	default:
		f.Summary = "The members give the same write different revisions, so a guarded write may succeed on only some of them."
	}
	for _, m := range p.members() {
		if slices.Contains(odd, m.Name) {
			f.Fixes = append(f.Fixes, harmlessFix(ViaEtcd, "save what "+m.Name+" holds", "`diff` compares it with another member's snapshot, and `restore --from` takes objects out of it.",
				fmt.Sprintf("ETCDCTL_ENDPOINTS=%s etcdctl snapshot save member-%x.db", shell.Quote(m.Endpoint), m.ID)))
		}
	}
	return f
}

// memberCaveats say which members were not seen or not compared.
func (p *pass) memberCaveats() (caveats []string) {
	if p.silence() != nil {
		return []string{"etcd does not answer, so no key was read, and neither the members' agreement nor the control plane was checked."}
	}
	for _, m := range p.members() {
		if len(m.Untold) > 0 {
			caveats = append(caveats, fmt.Sprintf("The member %s does not tell its %s, so space-low may miss that it is full.", m.Name, strings.Join(m.Untold, " or ")))
		}
		switch m.State {
		case etcdstore.MemberUnreachable:
			caveats = append(caveats, fmt.Sprintf("The member %s runs, but cannot be reached from here, so its data was not compared (%s).", m.Name, m.Failure))
		case etcdstore.MemberReachable:
			if slices.Contains(p.Health.Missed, m.Name) {
				caveats = append(caveats, fmt.Sprintf("The member %s answers, but could not serve a current read, so its data was not compared.", m.Name))
			}
		}
	}
	switch {
	case p.Health == nil:
	case p.Health.TooLarge:
		caveats = append(caveats, "The members' revisions agree. Hashing a database of this size is left to `etcdrescue status`.")
	case p.Health.NotCompared != "":
		caveats = append(caveats, "The members' data was not compared: "+p.Health.NotCompared+".")
	}
	return caveats
}
