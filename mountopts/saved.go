package mountopts

// ParseFor reads what String returned for a Config whose Watch was as given.
func ParseFor(watch bool, text string) (Config, error) {
	c := Default()
	c.Watch = watch
	return c.Apply(text)
}
