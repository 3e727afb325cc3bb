package journal

func (*Tally) kind() kind   { return 45 }
func (*Counted) kind() kind { return 46 }

// Tally adds to one row of a dry run's summary.
type Tally struct{ JSON string }

func (r *Tally) fields(c *codec) { text(c, &r.JSON) }

// Counted says that the next Event is of what a dry run has counted as a leak already.
type Counted struct{}

func (*Counted) fields(*codec) {}
