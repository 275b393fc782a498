test:
	echo tested
