package plan

import "github.com/etcdrescue/etcdrescue/recover/cluster"

// keepSnapshotContent cancels the deletion of a kept snapshot's content. No owner reference leads to it, and the CSI driver erases
// it whatever becomes of the snapshot.
func (s *cancelling) keepSnapshotContent(o *cluster.Object) {
	if o.Snapshot() == nil || o.Snapshot().Content == "" {
		return
	}
	content := s.ContentOf(o)
	switch {
	case content == nil:
		s.say("The content of %s has gone already, so only its record is kept.", s.Name(o.Key))
	case s.seen[content]:
	case content.Fault != nil:
		s.addObjection(Unverifiable, o.Key, "%s may still be erased: %s cannot be read", s.Name(o.Key), s.Name(content.Key))
	case content.Deletion != nil || content.Snapshot().Released:
		s.seen[content] = true
		if s.skipsRejected(content.Key) {
			return
		}
		s.kept = append(s.kept, content)
		if content.Deletion != nil && content.Snapshot().Deletes {
			s.say("Check at the storage provider that what %s stands for still exists: the CSI driver may have begun to erase it.", s.Name(content.Key))
		}
	}
}
