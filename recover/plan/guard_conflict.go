package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// guardConflicts drops what cannot return. Dropping an owner can strand its dependents, which are then dropped too.
func (c *restoreSet) guardConflicts() {
	taken := c.takenAddresses()
	allotted := c.allotmentConflicts()
	// yielded holds the objects that were dropped because a controller made a new one while the operation ran. stranded holds
	// those that were dropped because their owner is absent.
	yielded, stranded := map[types.UID]bool{}, map[types.UID]bool{}
	queue := c.sorted()
	// When an object is dropped, those that depend on it are checked again: its dependents, and the claims and tokens that name it.
	dependents, users := map[types.UID][]*restoredObject{}, map[registry.Ref][]*restoredObject{}
	for _, r := range queue {
		for _, owner := range r.Owners {
			dependents[owner.UID] = append(dependents[owner.UID], r)
		}
		if claim := r.Claim(); claim != nil {
			volume := cluster.VolumeRef(claim.Volume)
			users[volume] = append(users[volume], r)
		}
		if r.Token() != nil {
			users[r.Account()] = append(users[r.Account()], r)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		r := queue[0]
		if !c.returns(r.Key) {
			continue
		}
		why := cmp.Or(c.conflict(r, taken), allotted[r.Key])
		if why == "" && !c.replacedByController(r) {
			continue
		}
		delete(c.returning, r.Key)
		queue = append(append(queue, dependents[r.UID]...), users[r.Ref]...)
		switch {
		case c.replacedByController(r) && r.current.UID == r.UID:
			c.skip(r.Key, "its owner's controller has already adopted it")
		case c.replacedByController(r) || slices.ContainsFunc(r.Owners, func(owner registry.Owner) bool { return yielded[owner.UID] }):
			yielded[r.UID] = true
			c.skip(r.Key, "its controller has already made a new one")
		case r.Token() != nil && yielded[r.Token().AccountUID]:
			c.skip(r.Key, "its ServiceAccount has already been made anew")
		case c.lostOwnerAgain(r) || slices.ContainsFunc(r.Owners, func(owner registry.Owner) bool { return stranded[owner.UID] }):
			// The rest still returns. The verification reports the owner.
			stranded[r.UID] = true
			c.skip(r.Key, "its owner returned and was deleted again, or could not return")
		case c.addSkipObjection(Conflict, r.Key, "%s %s", c.Name(r.Key), why):
			c.skip(r.Key, "it "+why)
		}
	}
}

// replacedByController reports whether a controller replaced or adopted an object before this operation could put it back. The
// controller's object stays even with --overwrite, because the operator gave that flag for the objects that were shown.
func (c *restoreSet) replacedByController(r *restoredObject) bool {
	if !c.progress.Started() || r.current == nil || (c.Overwrite && c.progress.Planned[r.Key].Action == backup.Update) {
		return false
	}
	if r.current.UID != r.UID && holdsData(c.Index, r.Object) {
		return false
	}
	if generated.Transient(c.Index, r.current) != "" && c.progress.Planned[r.Key].Action == backup.Create {
		return true
	}
	if r.current.Controller() == nil || r.Controller() == nil {
		return false
	}
	owner, _ := c.Owner(r.current, *r.current.Controller())
	return owner != nil && owner.UID == r.Controller().UID && c.progress.Applied[owner.Key] != 0
}

// lostOwnerAgain reports whether this run has tried to put back an owner that is still absent.
func (c *restoreSet) lostOwnerAgain(r *restoredObject) bool {
	return slices.ContainsFunc(r.Owners, func(owner registry.Owner) bool {
		ref, known := c.OwnerRef(r.Object, owner)
		if !known || c.Find(ref) != nil {
			return false
		}
		key := c.Key(ref)
		return c.progress.Planned[key].Action == backup.Create && (c.progress.Applied[key] == ThisRun || c.progress.Rejected[key] != nil)
	})
}

// conflict says what a returning object would collide with, if anything.
func (c *restoreSet) conflict(r *restoredObject, taken map[string]*cluster.Object) string {
	if why := c.volumeConflict(r); why != "" {
		return why
	}
	if r.current != nil && !r.expected && !r.displaces && !r.current.Is(cluster.Unreadable) && !c.Overwrite {
		if r.UID != "" && r.current.UID == r.UID {
			return "exists, and has changed since. --overwrite replaces it"
		}
		return "exists, and is not known to be the same object. --overwrite replaces it"
	}
	if why := c.addressConflict(r, taken); why != "" {
		return why
	}
	return cmp.Or(c.tokenConflict(r), c.ownerConflict(r))
}

// tokenConflict is for a token of an earlier ServiceAccount of the same name, which the token controller would delete at once.
func (c *restoreSet) tokenConflict(r *restoredObject) string {
	if r.Token() == nil || r.Token().AccountUID == "" || r.current != nil || c.returns(c.Key(r.Account())) {
		return ""
	}
	if account := c.Find(r.Account()); account != nil && !account.Opaque() && account.UID != r.Token().AccountUID {
		return "would be deleted at once, as " + c.Name(account.Key) + " has been replaced since"
	}
	return ""
}

func (c *restoreSet) addressConflict(r *restoredObject, taken map[string]*cluster.Object) string {
	for _, address := range addresses(r.Object) {
		if holder := taken[address]; holder != nil && holder.Key != r.Key {
			return fmt.Sprintf("had the %s, which now belongs to %s", address, c.Name(holder.Key))
		}
	}
	return ""
}

// volumeConflict says why a returning claim or volume would take a disk that another has now. --overwrite does not lift this,
// because it would hand one claim's data to another.
func (c *restoreSet) volumeConflict(r *restoredObject) string {
	if pv := c.volumeOf(r); pv.Volume() != nil && pv.Volume().Claim != (registry.Ref{}) && !pv.Volume().HeldFor(r.Object) {
		// A claim that was already broken may be healed, or have an update reversed.
		if r.current == nil || r.current.UID != r.UID {
			return fmt.Sprintf("had the volume %s, which is now bound to the claim %s with UID %s", pv.Name, pv.Volume().Claim.Path(), pv.Volume().ClaimUID)
		}
	}
	volume := r.Volume()
	if volume == nil || r.expected {
		return ""
	}
	if now := r.current.Volume(); now != nil {
		if claim := c.ClaimOf(r.current); claim != nil && !volume.HeldFor(claim) {
			return "is now bound to " + c.Name(claim.Key)
		}
		return ""
	}
	// Two volumes may share a disk on purpose, but not one that a single node mounts for writing.
	if slices.Contains(volume.AccessModes, corev1.ReadWriteMany) || slices.Contains(volume.AccessModes, corev1.ReadOnlyMany) {
		return ""
	}
	for _, other := range c.volumesOn(volume.UniqueName) {
		if other.Key != r.Key {
			return "had a disk that now belongs to " + c.Name(other.Key)
		}
	}
	return ""
}

// volumesOn lists the existing volumes that stand for a disk.
func (c *restoreSet) volumesOn(disk string) []*cluster.Object {
	if c.byDisk == nil {
		c.byDisk = map[string][]*cluster.Object{}
		for _, pv := range c.All(registry.Volumes) {
			if volume := pv.Volume(); volume != nil && volume.UniqueName != "" {
				c.byDisk[volume.UniqueName] = append(c.byDisk[volume.UniqueName], pv)
			}
		}
	}
	return c.byDisk[disk]
}

// takenAddresses maps each IP and node port in use to its Service. The API server would let two keep the same one.
func (c *restoreSet) takenAddresses() map[string]*cluster.Object {
	taken := map[string]*cluster.Object{}
	for _, service := range c.All(registry.Services) {
		for _, address := range addresses(service) {
			taken[address] = service
		}
	}
	if hidden := cluster.Where(c.All(registry.Services), (*cluster.Object).Opaque); len(hidden) > 0 {
		for _, r := range c.sorted() {
			if len(addresses(r.Object)) > 0 && r.current == nil {
				c.addObjection(Unverifiable, r.Key, "the addresses of %s cannot be checked: %s cannot be read", c.Name(r.Key), c.Some(hidden))
			}
		}
	}
	return taken
}

func addresses(o *cluster.Object) (all []string) {
	if service := o.Service(); service != nil {
		for _, ip := range service.IPs {
			all = append(all, "ClusterIP "+ip)
		}
		for _, port := range service.NodePorts {
			all = append(all, "node port "+strconv.Itoa(int(port)))
		}
	}
	return all
}
