package archive

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

// Catalog is what a listing of an archive shows.
type Catalog struct {
	// Root is the folder that holds the runs.
	Root string
	// Problems say in a sentence each what is wrong with a run's description.
	Problems []string
	runs     map[string]*listedRun
}

type listedRun struct {
	Run
	name string
	// described is its description, or has no path.
	described place.Entry
	files     []File
}

// Find gives the archive in a place: a folder that a recorder writes to, the archive's root, or one run. ok is false if there is none.
func Find(ctx context.Context, access *place.Access, path string) (_ Location, ok bool, _ error) {
	at, ok := Locate(path)
	if !ok {
		at, _ = Locate(place.Join(path, Folder))
	}
	if at.File != "" {
		return at, false, nil
	}
	root, err := access.Stat(ctx, place.Join(at.Root, at.Run))
	if err != nil && (!place.IsRemote(path) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, place.ErrDenied)) {
		return at, false, nil // reading the path itself says what is wrong with it
	}
	return at, root.Folder, err
}

// List reads the names in an archive, and the descriptions of its runs.
func List(ctx context.Context, access *place.Access, root string) (*Catalog, error) {
	if at, _ := Locate(root); at.version != strconv.Itoa(Version) {
		return nil, fmt.Errorf("%s: %w", root, ErrNewer)
	}
	c := &Catalog{Root: root, runs: map[string]*listedRun{}}
	if err := c.add(ctx, access); err != nil {
		return nil, err
	}
	// A listing is not of one moment, so it may miss both a merged file and those that it replaced.
	if slices.ContainsFunc(c.Reels(), func(r *Reel) bool { return len(r.Stretches()) > 1 }) {
		return c, c.add(ctx, access)
	}
	return c, nil
}

func (c *Catalog) add(ctx context.Context, access *place.Access) error {
	entries, err := access.List(ctx, c.Root)
	if err != nil {
		return err
	}
	known := map[string]bool{}
	for _, f := range c.Files() {
		known[f.Run+"/"+f.Name()] = true
	}
	for _, entry := range entries {
		at, _ := Locate(entry.Path)
		f, isFile := FileAt(entry.Path)
		switch {
		case at.File == RunFile && c.run(at.Run).described.Path == "":
			if err := c.describe(ctx, access, c.run(at.Run), entry); err != nil {
				return err
			}
		case isFile && at.File != "" && !known[at.Run+"/"+at.File]:
			f.Size = entry.Size
			c.run(at.Run).files = append(c.run(at.Run).files, f)
		}
	}
	return nil
}

func (c *Catalog) run(name string) *listedRun {
	if c.runs[name] == nil {
		c.runs[name] = &listedRun{name: name}
	}
	return c.runs[name]
}

func (c *Catalog) describe(ctx context.Context, access *place.Access, run *listedRun, entry place.Entry) (err error) {
	const largest = 1 << 16
	var content []byte
	if entry.Size > 0 {
		content, err = access.ReadRange(ctx, entry.Path, 0, min(entry.Size, largest))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	run.described = entry
	if err := json.Unmarshal(content, &run.Run); err != nil {
		run.Run = Run{}
		c.Problems = append(c.Problems, fmt.Sprintf("%s is damaged, so nothing says which run it goes on from", entry.Path))
	}
	if run.Version > Version {
		return fmt.Errorf("%s: %w", entry.Path, ErrNewer)
	}
	return nil
}

// Files are all of the bases and events, those that a merged file has replaced among them.
func (c *Catalog) Files() (files []File) {
	for _, name := range slices.Sorted(maps.Keys(c.runs)) {
		files = append(files, c.runs[name].files...)
	}
	return files
}

// Reels are the histories in the archive, the one that was written to last first. Several recorders of one cluster give one each.
func (c *Catalog) Reels() (reels []*Reel) {
	continued := map[string]int64{}
	for _, run := range c.runs {
		if run.Parent != run.name {
			continued[run.Parent] = max(continued[run.Parent], run.After)
		}
	}
	for name, run := range c.runs {
		after, hasChild := continued[name]
		if hasChild && !slices.ContainsFunc(run.files, func(f File) bool { return f.Last > after }) {
			continue
		}
		if reel := c.ReelTo(name); len(reel.Bases)+len(reel.parts) > 0 {
			reels = append(reels, reel)
		}
	}
	slices.SortFunc(reels, func(a, b *Reel) int { return cmp.Or(b.Time().Compare(a.Time()), cmp.Compare(b.Path, a.Path)) })
	return reels
}

// ReelsOf are all of the reels if run is empty, and otherwise the one that ends with it, if that holds anything.
func (c *Catalog) ReelsOf(run string) []*Reel {
	if run == "" {
		return c.Reels()
	} else if reel := c.ReelTo(run); len(reel.Files()) > 0 {
		return []*Reel{reel}
	}
	return nil
}

// ReelTo is a run with those that it goes on from.
func (c *Catalog) ReelTo(tip string) *Reel {
	r := &Reel{Path: place.Join(c.Root, tip), tip: tip}
	until := int64(math.MaxInt64)
	for run := c.runs[tip]; run != nil && !slices.Contains(r.runs, run); run = c.runs[run.Parent] {
		r.runs = append(r.runs, run)
		r.Cluster, r.Kine, r.Why = cmp.Or(r.Cluster, run.Cluster), r.Kine || run.Kine, run.Why
		r.take(run.files, until)
		until = min(until, run.After)
	}
	r.arrange()
	return r
}

// Unneeded are the files that can go if the past is to reach back to a time, oldest first. With a zero time, those are only the
// files that a merged one has replaced. Each cluster's newest base stays, with all that follows it.
func (c *Catalog) Unneeded(cutoff time.Time) (unneeded []place.Entry) {
	needed, neededRuns, newest := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, reel := range c.Reels() {
		isNewest := len(reel.Bases) > 0 && !newest[reel.Cluster]
		newest[reel.Cluster] = newest[reel.Cluster] || isNewest
		if reel.Time().Before(cutoff) && !isNewest {
			continue
		}
		holding := map[string]bool{}
		for _, f := range reel.neededFrom(cutoff) {
			needed[f.Path], holding[f.Run] = true, true
		}
		// A run that holds nothing may still be the link between two that do.
		linked := false
		for _, run := range slices.Backward(reel.runs) {
			linked = linked || holding[run.name]
			neededRuns[run.name] = neededRuns[run.name] || linked
		}
	}
	files := slices.DeleteFunc(c.Files(), func(f File) bool { return needed[f.Path] || (f.Kind == Base && !f.Time.Before(cutoff)) })
	slices.SortStableFunc(files, func(a, b File) int { return a.Time.Compare(b.Time) })
	for _, f := range files {
		unneeded = append(unneeded, place.Entry{Path: f.Path, Size: f.Size})
	}
	for _, name := range slices.Sorted(maps.Keys(c.runs)) {
		if run := c.runs[name]; !neededRuns[name] && !run.Began.IsZero() && run.Began.Before(cutoff) {
			unneeded = append(unneeded, run.described)
		}
	}
	return unneeded
}

// Keep is the longest that the recorder of any reel keeps the past, or 0 for ever.
func (c *Catalog) Keep() (longest time.Duration) {
	for _, reel := range c.Reels() {
		if reel.runs[0].Keep <= 0 {
			return 0
		}
		longest = max(longest, time.Duration(reel.runs[0].Keep)*time.Second)
	}
	return longest
}
