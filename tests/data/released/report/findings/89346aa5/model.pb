
;
t0Placeholder*
dtype0*
shape:
?
c0Const*
dtype0*%
valueB"¯?Œ>
x
Conv2DConv2Dt0c0*
T0*
data_formatNHWC*
	dilations
*
paddingVALID*
strides
"í