package handover

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

const (
	// More findings than this of one check, in one column, are drawn as one box. That bounds the drawing, however many there are.
	foldAbove = 4
	// maxColumns fit the page's width.
	maxColumns = 4

	drawingWidth, boxHeight, rowGap, columnGap, maxBoxWidth = 960, 58, 10, 56, 400
	// letterWidth is that of the 12px monospaced type in a box, whose text starts at boxPadding.
	letterWidth, boxPadding = 7.3, 12
)

// graph has causes on the left, and what they hold up to their right.
type graph struct {
	// No arrow joins one drawing to another, so a printed page can break between them.
	Drawings []drawing
	// Folded is set if a box stands for many findings. TooDeep counts those beyond the last column.
	Folded  bool
	TooDeep int
}

type drawing struct {
	Width, Height int
	Boxes         []*box
	// Arrows are SVG paths.
	Arrows []string
}

type box struct {
	X, Y, Width, Height int
	Check               diagnose.CheckName
	Severity            diagnose.Severity
	Root                bool
	// Name and Place are cut to fit, and Title is whole.
	Name, Place, Title string

	position, column int
	keys             []string
	holds, heldBy    map[*box]bool
}

func drawGraph(report diagnose.Report, name func(key string) Name) (g graph) {
	boxes := g.connect(report)
	drawn := map[*box]bool{}
	for _, start := range boxes {
		if drawn[start] {
			continue
		}
		connected := []*box{start}
		drawn[start] = true
		for i := 0; i < len(connected); i++ {
			for _, next := range slices.Concat(inOrder(connected[i].holds), inOrder(connected[i].heldBy)) {
				if !drawn[next] {
					connected, drawn[next] = append(connected, next), true
				}
			}
		}
		g.Drawings = append(g.Drawings, layOut(connected, columnsIn(boxes), name))
	}
	return g
}

func inOrder(set map[*box]bool) []*box {
	return slices.SortedFunc(maps.Keys(set), func(a, b *box) int { return cmp.Compare(a.position, b.position) })
}

func columnsIn(boxes []*box) int {
	return 1 + slices.MaxFunc(boxes, func(a, b *box) int { return cmp.Compare(a.column, b.column) }).column
}

// connect makes the boxes of the findings that hold or are held, in the findings' order.
func (g *graph) connect(report diagnose.Report) (boxes []*box) {
	blockers, depth := report.Graph()
	type kind struct {
		check    diagnose.CheckName
		severity diagnose.Severity
		column   int
	}
	kindOf := func(i int) kind { return kind{report.Findings[i].Check, report.Findings[i].Severity, depth[i]} }
	var arrows [][2]int
	linked := make([]bool, len(blockers))
	for i, held := range blockers {
		if depth[i] >= maxColumns {
			g.TooDeep++
			continue
		}
		for _, blocker := range held {
			// The arrow that closes a cycle would point backwards. The finding says that there is one.
			if depth[blocker] < depth[i] {
				arrows, linked[i], linked[blocker] = append(arrows, [2]int{blocker, i}), true, true
			}
		}
	}
	alike := map[kind]int{}
	for i := range linked {
		if linked[i] {
			alike[kindOf(i)]++
		}
	}
	boxOf, folded := make([]*box, len(linked)), map[kind]*box{}
	for i, f := range report.Findings {
		if !linked[i] {
			continue
		}
		b := folded[kindOf(i)]
		if b == nil {
			b = &box{Check: f.Check, Severity: f.Severity, Root: depth[i] == 0, position: i, column: depth[i], holds: map[*box]bool{}, heldBy: map[*box]bool{}}
			boxes = append(boxes, b)
		}
		if alike[kindOf(i)] > foldAbove {
			folded[kindOf(i)], g.Folded = b, true
		}
		boxOf[i], b.keys = b, append(b.keys, f.Key)
	}
	for _, arrow := range arrows {
		from, to := boxOf[arrow[0]], boxOf[arrow[1]]
		from.holds[to], to.heldBy[from] = true, true
	}
	return boxes
}

// layOut stacks each column, with every box as near as it can be to those that hold it.
func layOut(boxes []*box, columns int, name func(key string) Name) drawing {
	width := min(maxBoxWidth, (drawingWidth-(columns-1)*columnGap)/columns)
	d := drawing{Width: drawingWidth, Boxes: boxes}
	for column := range columns {
		stack := slices.DeleteFunc(slices.Clone(boxes), func(b *box) bool { return b.column != column })
		slices.SortStableFunc(stack, func(a, b *box) int { return cmp.Compare(a.wantedY(), b.wantedY()) })
		top := 0
		for _, b := range stack {
			b.X, b.Y, b.Width, b.Height = column*(width+columnGap), max(top, b.wantedY()), width, boxHeight
			top = b.Y + boxHeight + rowGap
			d.Height = max(d.Height, b.Y+boxHeight)
			b.label(name)
		}
	}
	for _, from := range boxes {
		for _, to := range inOrder(from.holds) {
			d.Arrows = append(d.Arrows, arrow(from, to))
			if to.column > from.column+1 {
				d.Height = max(d.Height, from.Y+boxHeight+rowGap)
			}
		}
	}
	return d
}

func (b *box) wantedY() (y int) {
	for holder := range b.heldBy {
		y += holder.Y
	}
	// Boxes keep to rows, so that an arrow can pass between them.
	const row = boxHeight + rowGap
	return y / max(1, len(b.heldBy)) / row * row
}

func arrow(from, to *box) string {
	x, y, endX, endY := from.X+from.Width, from.Y+boxHeight/2, to.X-2, to.Y+boxHeight/2
	curve := func(x, y, toX, toY int) string {
		return fmt.Sprintf(" C%d %d %d %d %d %d", x+columnGap/2, y, toX-columnGap/2, toY, toX, toY)
	}
	if to.column == from.column+1 {
		return fmt.Sprintf("M%d %d", x, y) + curve(x, y, endX, endY)
	}
	// An arrow that skips a column runs between two rows. If it passed behind a box, it would seem to start there.
	between, lastGap := from.Y+boxHeight+rowGap/2, to.X-columnGap
	return fmt.Sprintf("M%d %d", x, y) + curve(x, y, x+columnGap, between) + fmt.Sprintf(" H%d", lastGap) + curve(lastGap, between, endX, endY)
}

func (b *box) label(name func(key string) Name) {
	first := name(b.keys[0])
	b.Name, b.Title = first.Object, first.String()
	if first.Namespace != "" {
		b.Place = "in " + first.Namespace
	}
	if len(b.keys) > 1 {
		b.Name, b.Place, b.Title = amount.Count(len(b.keys), "object"), "such as "+first.Object, b.Title+" and "+amount.Count(len(b.keys)-1, "other")
	}
	room := int(float64(b.Width-2*boxPadding) / letterWidth)
	b.Name, b.Place = elide(b.Name, room), elide(b.Place, room)
}

// elide cuts out the middle, as names that are alike differ at their end.
func elide(text string, room int) string {
	letters := []rune(text)
	if len(letters) <= room {
		return text
	}
	return string(letters[:room/2]) + "…" + string(letters[len(letters)-(room-1)/2:])
}
