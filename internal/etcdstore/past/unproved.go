package past

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// UnprovedError says that an answer rests on evidence that nothing contradicts, and that nothing proves to be this cluster's.
type UnprovedError struct {
	Origin Origin
	// Until is the revision up to which the evidence is proved, or 0.
	Until int64
}

func (e *UnprovedError) Error() string {
	if e.Until == 0 {
		return fmt.Sprintf("nothing proves that %s is from this cluster's history: it may be a clone's, or abandoned by a restore", e.Origin)
	}
	return fmt.Sprintf("%s is proved to be from this cluster's history only up to revision %d: after that it may be a clone's, or abandoned by a restore",
		e.Origin, e.Until)
}

// DoubtAbout says why a view that a [Past] gave may not be of this cluster. It is nil if that is proved, and for any other view.
func DoubtAbout(view etcdstore.View) *UnprovedError {
	if given, ok := view.(fullHistoryView); ok {
		return given.doubt
	}
	return nil
}
