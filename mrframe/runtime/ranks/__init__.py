"""Starting, placing and introducing the ranks of a `group`. Their data is `collective`'s job."""
