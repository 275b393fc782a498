print("analysed")
