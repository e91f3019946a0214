"""The scope `table`: people label some rows, the model fills in the rest, and an audit checks them."""
