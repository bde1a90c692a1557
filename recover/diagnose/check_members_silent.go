package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/distro"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

// When no endpoint answers, quorum-lost and member-down go by the ports and by one member's data folder.

func (p *pass) silence() *etcdstore.Silence {
	if p.Health == nil {
		return nil
	}
	return p.Health.Silence
}

func (p *pass) voters() []etcdstore.Member {
	return slices.DeleteFunc(slices.Clone(p.members()), func(m etcdstore.Member) bool { return m.Learner })
}

func majority(voters int) int { return voters/2 + 1 }

// localMember is the one whose folder was read, or else has only the name that the settings give.
func (p *pass) localMember() etcdstore.Member {
	if i := slices.IndexFunc(p.members(), p.Health.IsLocal); i >= 0 {
		return p.members()[i]
	}
	return etcdstore.Member{Name: p.Health.Config.Local.Name}
}

// absentVoters are the others whose peer ports take no connection.
func (p *pass) absentVoters() []etcdstore.Member {
	return slices.DeleteFunc(p.voters(), func(m etcdstore.Member) bool { return p.Health.IsLocal(m) || m.Listens() })
}

func (p *pass) silenceEvidence() (lines []string) {
	for _, port := range p.silence().Mute {
		lines = append(lines, port.Describe()+", and then says nothing")
	}
	for _, port := range p.silence().Absent {
		lines = append(lines, port.Describe())
	}
	for _, m := range p.members() {
		if m.NeverStarted {
			lines = append(lines, m.Name+" was added, and has never started")
		}
		lines = append(lines, describePeers(m)...)
	}
	return lines
}

// silenceCauses are the findings that would explain it.
func (p *pass) silenceCauses() []string {
	causes := p.blockedByCertificates()
	if m := p.localMember(); p.hasStalePeerURL(m) {
		causes = append(causes, peerURLKey(m))
	}
	return causes
}

// waitsForQuorum reports whether a member runs and serves nobody, in a cluster that it cannot lead alone.
func (p *pass) waitsForQuorum() bool {
	return len(p.silence().Mute) > 0 && len(p.voters()) != 1 && !p.isKineSocket()
}

// isKineSocket goes by the address, as no distribution reaches etcd itself through a socket.
func (p *pass) isKineSocket() bool {
	return slices.ContainsFunc(p.Health.Config.Endpoints, func(endpoint string) bool { return strings.HasPrefix(endpoint, "unix") })
}

func (p *pass) checkSilentQuorum() []Finding {
	if !p.waitsForQuorum() {
		return nil
	}
	f := Finding{Key: DatastoreKey, Evidence: p.silenceEvidence(), BlockedBy: p.silenceCauses()}
	voters, absent := p.voters(), p.absentVoters()
	started := slices.DeleteFunc(slices.Clone(voters), func(m etcdstore.Member) bool { return m.NeverStarted && !m.Listens() })
	lead := fmt.Sprintf("etcd runs, and serves no client until it has a leader. That takes %d of its %d voters", majority(len(voters)), len(voters))
	switch {
	case len(voters) == 0:
		f.Summary = "etcd takes connections and serves nobody. Most likely it started without a quorum, and waits for a leader; it may also be frozen. " +
			"Its data folder tells which members it needs: run this on its machine without --endpoints, or give --data-dir."
		f.Fixes = []Fix{p.serviceLog("etcd", "each member")}
	case len(started) < majority(len(voters)):
		f.Summary = lead + fmt.Sprintf(", and %s was added and never started. Start that, or go to step 3 of the runbook lost-quorum: no member can be removed without a quorum.",
			memberNames(slices.DeleteFunc(absent, func(m etcdstore.Member) bool { return !m.NeverStarted })))
		f.Fixes = p.startAloneFixes("Only if it will never start.")
	case len(voters)-len(absent) < majority(len(voters)):
		f.Summary = lead + fmt.Sprintf(", and %s cannot be reached. Bring back a majority, which loses nothing: step 2 of the runbook lost-quorum.", memberNames(absent))
		f.Fixes = append([]Fix{p.serviceLog("etcd", "the machine of "+memberNames(absent))}, p.startAloneFixes("Only if the others are lost for good.")...)
	default:
		f.Summary = lead + ". Enough of them run, so they cannot talk to each other, or are still starting: step 2 of the runbook lost-quorum."
		f.Fixes = []Fix{p.serviceLog("etcd", "each member")}
	}
	// With the certificates renewed the members come back whole, whereas a new cluster of one may lose writes.
	if len(p.blockedByCertificates()) > 0 {
		f.Fixes = []Fix{p.serviceLog("etcd", "each member")}
	}
	return []Finding{f}
}

func (p *pass) checkSilentMember() []Finding {
	silence, folder := p.silence(), p.Health.Folder
	if p.waitsForQuorum() || len(silence.Mute)+len(silence.Absent) == 0 {
		return nil
	}
	f := Finding{Key: DatastoreKey, Evidence: p.silenceEvidence(), Fixes: []Fix{p.serviceLog("etcd", "the member's machine")}}
	if m := p.localMember(); m.Name != "" {
		f.Key = memberKey(m.Name)
	}
	switch {
	case p.isKineSocket():
		f.Summary = "kine does not answer on its socket. Its log says why. The look commands read its state.db meanwhile, and if that is malformed, `snapshot salvage` makes a new one from what is intact."
		f.Fixes = []Fix{p.serviceLog("kine", "the server node")}
	case len(silence.Mute) > 0:
		f.Summary = "etcd takes connections and serves nobody, though it is the only voter. It is still starting, is frozen, or waits for its disk."
	case folder == nil && silence.Absent[0].State == etcdstore.PortUnreachable:
		f.Summary = "etcd's address cannot be reached from here: its machine is down, a firewall is in the way, or the address has changed."
	case folder == nil:
		f.Summary = "Nothing listens on etcd's client port: it is not running, or has another address. See the runbook member-will-not-start."
	case folder.Running:
		f.Summary = "etcd has its database open, but does not listen at this endpoint. It is still starting, or has another address."
	case len(folder.Broken) == 0:
		f.Summary = "etcd is not running, and no damage was found in its data folder. Mend what its log names, and start it."
	case len(p.voters()) > 1:
		f.Summary = "etcd is not running, and its data folder is damaged: " + folder.Broken[0] + ". No other member answers from here. " +
			"If they have a leader, follow the runbook member-will-not-start, and otherwise lost-quorum."
	default:
		f.Summary = "etcd is not running, and its data folder is damaged: " + folder.Broken[0] + ". Go to step 1 of the runbook member-will-not-start."
		f.Fixes = []Fix{p.salvageFix()}
	}
	return []Finding{f}
}

func memberNames(members []etcdstore.Member) string {
	var names []string
	for _, m := range members {
		names = append(names, m.Name)
	}
	return strings.Join(names, " and ")
}

// salvaged is the file that one fix writes and the next reads. One that is left from another outage has another name.
func (p *pass) salvaged() string {
	return fmt.Sprintf("salvaged-%d-%d.db", p.Health.Folder.Term, p.Health.Folder.Index)
}

func (p *pass) salvageFix() Fix {
	words := []string{"etcdrescue", "snapshot", "salvage", p.Health.Folder.Path, p.salvaged()}
	if wal := p.Health.Folder.WAL; wal != "" {
		words = append(words, "--from", wal)
	}
	return harmlessFix(ViaEtcd, "save what this member has", "Stop this member and the API servers first. Add --from for each backup, and for each other member's folder.", shell.Join(words...))
}

// startAloneFixes make a cluster of one from the local member.
func (p *pass) startAloneFixes(when string) []Fix {
	const action, after = "start again as a cluster of one", " Never start another member on its old folder afterwards: they would form a second cluster."
	folder, m := p.Health.Folder, p.localMember()
	// k3s and RKE2 keep files of their own in the folder, and a record of the members outside it.
	if d := p.distribution(); d == distro.K3s || d == distro.RKE2 {
		return []Fix{p.salvageFix(), remedy(ViaEtcd, action, when+" Stop "+d.Server()+" first, and start it once this has ended."+after, strings.ToLower(string(d))+" server --cluster-reset")}
	}
	peers := p.Health.Config.Local.PeerURLs
	if len(peers) == 0 {
		peers = m.PeerURLs()
	}
	if len(peers) == 0 {
		return []Fix{p.salvageFix()}
	}
	// The command goes no further than its first test unless there is something to restore.
	steps := []string{shell.Join("test", "-s", p.salvaged())}
	aside := ".before-" + time.Now().UTC().Format("20060102T150405")
	restore := []string{
		"etcdrescue", "snapshot", "restore", p.salvaged(), "--name", cmp.Or(p.Health.Config.Local.Name, m.Name), "--initial-advertise-peer-urls", strings.Join(peers, ","),
	}
	for _, place := range [][2]string{{"--wal-dir", folder.WAL}, {"--data-dir", folder.Path}} {
		if place[1] != "" {
			steps = append(steps, shell.Join("mv", place[1], place[1]+aside))
			restore = append(restore, place[:]...)
		}
	}
	risk := fmt.Sprintf("%s It keeps the old folder, and drops %s from the cluster. Then start etcd.%s", when, amount.Count(len(p.members())-1, "other member"), after)
	return []Fix{p.salvageFix(), remedy(ViaEtcd, action, risk, strings.Join(append(steps, shell.Join(restore...)), " && "))}
}
