// Pans and zooms the flow map.
